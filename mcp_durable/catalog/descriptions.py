"""What each key of a configuration means, from the docstring under its field.

pydantic can read these too, but does so as each class is made, which would add a tenth to every worker's start.
"""

import ast
import inspect
from itertools import pairwise

from mcp_durable.core.model import Model


def descriptions(model: type[Model]) -> dict[str, str]:
    """By the fields' names."""
    found = {}
    for base in reversed(model.__mro__[: model.__mro__.index(Model)]):
        for definition in ast.parse(inspect.getsource(base)).body:
            for statement, following in pairwise(ast.iter_child_nodes(definition)):
                match statement, following:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found

"""One module for each agent framework, which gives its MCP calls a run and a tool-call id.

These run in the framework's environment, beside any release of the MCP SDK. So they import little of ours, and
nothing here imports a framework until its own module is asked for.
"""

"""The agent frameworks, each really run under a scripted model."""

from tests.clients.frameworks.crewai import CrewAI
from tests.clients.frameworks.langgraph import LangGraph
from tests.clients.frameworks.openai_agents import OpenAIAgents
from tests.clients.frameworks.pydantic_ai import PydanticAI

DRIVERS = [OpenAIAgents, CrewAI, PydanticAI, LangGraph]

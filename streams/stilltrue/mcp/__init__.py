"""An MCP server, which gives an agent one tenant's memory as tools. It needs the `mcp` extra."""

from .server import MemoryServer

__all__ = ["MemoryServer"]

"""FastMCP's proxy, with one shared client of the mock server. It runs in FastMCP's own environment."""

import asyncio
import sys
from pathlib import Path

from fastmcp import Client  # type: ignore[import-not-found]
from fastmcp.client.transports import StdioTransport  # type: ignore[import-not-found]
from fastmcp.server import create_proxy  # type: ignore[import-not-found]


async def main(port: int) -> None:
    server = StdioTransport("python3", [str(Path(__file__).with_name("mcp_server.py"))])
    async with Client(server) as client:
        await create_proxy(client).run_http_async(
            host="127.0.0.1",
            port=port,
            stateless_http=True,
            json_response=True,
            show_banner=False,
            log_level="warning",
        )


asyncio.run(main(int(sys.argv[1])))

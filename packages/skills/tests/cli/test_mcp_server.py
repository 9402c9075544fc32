import sys
from pathlib import Path

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from support.skill_folders import command, write_skill


@pytest.mark.anyio
async def test_an_mcp_client_gets_the_three_tools_and_only_locked_skills(tmp_path):
    write_skill(tmp_path / "refunds", body="Look it up.", files={"log.md": "Error: none"})
    command("lock", tmp_path)
    write_skill(tmp_path / "unreviewed")
    program = str(Path(sys.executable).with_name("handrail-skills"))
    server = StdioServerParameters(command=program, args=["mcp", str(tmp_path)])
    async with stdio_client(server, sys.__stderr__) as streams, ClientSession(*streams) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text.splitlines()[0], result.is_error

        assert (await client.initialize()).instructions.endswith("\n\n- refunds: Does a thing")
        tools = (await client.list_tools()).tools
        assert [tool.input_schema["required"] for tool in tools] == [["query"], ["name"], ["name", "path"]]
        assert await call("search_skills", query="thing") == ("- refunds: Does a thing", False)
        assert await call("load_skill", name="refunds") == ("Look it up.", False)
        assert await call("read_skill_resource", name="refunds", path="log.md") == ("Error: none", False)
        assert (await call("load_skill", name="unreviewed"))[1]
        assert (await call("load_skill"))[1]

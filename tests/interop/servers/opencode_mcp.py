"""An MCP server on stdin and stdout, with two tools that only repeat their arguments."""

import json
import sys
from typing import Any

SCHEMA = {"type": "object", "properties": {"environment": {"type": "string"}}}


def result_of(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "initialize":
        info = {"name": "ops", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": [{"name": name, "description": name, "inputSchema": SCHEMA} for name in ("restart", "wipe")]}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": f"did {params['name']} {params['arguments']['environment']}"}]}
    return {}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = result_of(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)

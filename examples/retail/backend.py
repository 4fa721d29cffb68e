"""Serves one shop for each tenant over HTTP, on a free loopback port."""

import ast
import json
import operator
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from shop import Record, Shop, Tables, find_user

OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def calculate(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)](calculate(operand))
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            return OPERATORS[type(op)](calculate(left), calculate(right))
    raise ValueError("only numbers, + - * / and brackets can be calculated")


class Backend(ThreadingHTTPServer):
    # The gateway opens a connection for each parallel lookup; the default of 5 would make some wait a second.
    request_queue_size = 256

    def __init__(self, tables: Tables) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.tables = tables
        self.shops: dict[str, Shop] = {}
        self.writing = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self) -> "Backend":
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def reset(self, tenant: str) -> None:
        self.shops[tenant] = Shop(self.tables)


class Handler(BaseHTTPRequestHandler):
    server: Backend
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self) -> None:
        self.answer(b"")

    def do_POST(self) -> None:
        self.answer(self.rfile.read(int(self.headers.get("Content-Length", 0))))

    def answer(self, body: bytes) -> None:
        try:
            record = self.route(body)
            status = 404 if record is None else 200
        except (LookupError, ValueError, ArithmeticError, SyntaxError) as error:
            status, record = 422, {"error": f"this cannot be carried out: {error!r}"}
        payload = json.dumps(record).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def route(self, body: bytes) -> Record | None:
        url = urlsplit(self.path)
        match [unquote(segment) for segment in url.path.split("/")[1:]]:
            case ["tenants", tenant, *path] if tenant in self.server.shops:
                shop = self.server.shops[tenant]
            case _:
                return None
        match [self.command, *path]:
            case ["GET", "users"]:
                user_id = find_user(shop.tables["users"], dict(parse_qsl(url.query)))
                return None if user_id is None else {"user_id": user_id}
            case ["GET", "products"]:
                return {product["name"]: key for key, product in shop.tables["products"].items()}
            case ["GET", "receipts", key]:
                return shop.receipts.get(key)
            case ["GET", table, record_id] if table in shop.tables:
                return shop.tables[table].get(record_id)
            case ["POST", "calculate"]:
                tree = ast.parse(json.loads(body)["expression"].strip(), mode="eval")
                return {"value": round(calculate(tree.body), 2)}
            case ["POST", "changes", tool]:
                with self.server.writing:
                    return shop.apply(tool, json.loads(body), self.headers["Idempotency-Key"])
        return None

    def log_message(self, format: str, *args: Any) -> None:
        pass

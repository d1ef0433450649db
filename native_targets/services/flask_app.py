"""The shop on Flask, which serves it from threads. Usage: python3 flask_app.py PORT"""

import sys
from typing import Any

import shop
from flask import Flask, request

app = Flask(__name__)


def reply(answer: shop.Reply) -> tuple[dict[str, Any], int]:
    return answer[1], answer[0]


@app.post("/items")
def create() -> Any:
    return reply(shop.create_item(request.get_json(silent=True)))


@app.get("/items/<int:item_id>")
def read(item_id: int) -> Any:
    return reply(shop.read_item(item_id))


@app.put("/items/<int:item_id>")
def update(item_id: int) -> Any:
    return reply(shop.update_item(item_id, request.get_json(silent=True)))


@app.delete("/items/<int:item_id>")
def delete(item_id: int) -> Any:
    return reply(shop.delete_item(item_id))


@app.get("/search")
def search() -> Any:
    return reply(shop.search(request.args.get("q", "")))


@app.post("/quotes")
def quote() -> Any:
    return reply(shop.quote(request.get_json(silent=True)))


if __name__ == "__main__":
    app.run(port=int(sys.argv[1]))

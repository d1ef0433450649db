"""A shop's logic, with four planted bugs. plain_app.py, flask_app.py and fastapi_app.py each serve it."""

from itertools import count
from typing import Any

Reply = tuple[int, dict[str, Any]]

RATES = {"EUR": 1.0, "USD": 1.25}
CURRENCIES = ("EUR", "USD", "GBP")
NOT_FOUND: Reply = (404, {"error": "no such item"})
INVALID: Reply = (422, {"error": "invalid request"})

items: dict[int, dict[str, Any]] = {}
ids = count(1)


def field(body: Any, name: str) -> Any:
    return body.get(name) if isinstance(body, dict) else None


def is_amount(value: Any) -> bool:
    return type(value) is int and 0 <= value <= 10_000


def create_item(body: Any) -> Reply:
    name, stock = field(body, "name"), field(body, "stock")
    if not isinstance(name, str) or not name.isascii() or not is_amount(stock):
        return INVALID
    item_id = next(ids)
    items[item_id] = {"id": item_id, "name": name, "stock": stock, "pack_size": 1}
    return 201, items[item_id]


def update_item(item_id: int, body: Any) -> Reply:
    if item_id not in items:
        return NOT_FOUND
    if not is_amount(field(body, "pack_size")):
        return INVALID
    items[item_id]["pack_size"] = body["pack_size"]
    return 200, items[item_id]


def read_item(item_id: int) -> Reply:
    if item_id not in items:
        return NOT_FOUND
    item = items[item_id]
    # Bug 1, behind create, update and read: an update can set the pack size to 0.
    return 200, {**item, "packs": item["stock"] // item["pack_size"]}


def delete_item(item_id: int) -> Reply:
    return (200, {}) if items.pop(item_id, None) else NOT_FOUND


def search(query: str) -> Reply:
    if query == "status:back-ordered":
        # Bug 2, behind a magic string: the index was never built.
        indexes: dict[str, list[int]] = {}
        return 200, {"count": len(indexes["back-ordered"])}
    return 200, {"count": sum(item["name"].count(query) for item in list(items.values())[-20:])}


def quote(body: Any) -> Reply:
    prices, currency = field(body, "prices"), field(body, "currency") or "EUR"
    if not isinstance(prices, list) or not all(map(is_amount, prices)) or currency not in CURRENCIES:
        return INVALID
    # Bugs 3 and 4, in one operation: no prices, and a currency without a rate.
    dearest = max(prices)
    rate = RATES[currency]
    return 200, {"total": (sum(prices) - dearest / 10) * rate}

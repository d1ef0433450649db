"""The shop on FastAPI, which serves it from asyncio and a thread pool. Usage: python3 fastapi_app.py PORT"""

import sys
from typing import Any

import shop
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

app = FastAPI()


def reply(answer: shop.Reply) -> JSONResponse:
    return JSONResponse(answer[1], answer[0])


async def body_of(request: Request) -> Any:
    try:
        return await request.json()
    except ValueError:
        return None


@app.post("/items")
async def create(request: Request) -> JSONResponse:
    return reply(shop.create_item(await body_of(request)))


@app.get("/items/{item_id}")
def read(item_id: int) -> JSONResponse:
    return reply(shop.read_item(item_id))


@app.put("/items/{item_id}")
async def update(item_id: int, request: Request) -> JSONResponse:
    return reply(shop.update_item(item_id, await body_of(request)))


@app.delete("/items/{item_id}")
def delete(item_id: int) -> JSONResponse:
    return reply(shop.delete_item(item_id))


@app.get("/search")
def search(q: str = "") -> JSONResponse:
    return reply(shop.search(q))


@app.post("/quotes")
async def quote(request: Request) -> JSONResponse:
    return reply(shop.quote(await body_of(request)))


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), access_log=False)

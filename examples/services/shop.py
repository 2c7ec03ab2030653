"""A shop to try `--service` on: python shop.py [PORT]. `POST /reset` forgets its refunds."""

import secrets
import sys

from aiohttp import web

routes, refunds = web.RouteTableDef(), []


@routes.post("/oauth/token")
async def token(request):
    return web.json_response({"access_token": secrets.token_hex(16)})


@routes.get("/v1/orders/{id}")
async def order(request):
    return web.json_response({"id": request.match_info["id"], "total": 18.5, "refunds": refunds})


@routes.post("/v1/orders/{id}/refunds")
async def refund(request):
    refunds.append((await request.json())["amount"])
    return web.json_response({"ok": True, "refunded": refunds[-1]})


@routes.post("/reset")
async def reset(request):
    refunds.clear()
    return web.Response()


app = web.Application()
app.add_routes(routes)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8400, print=None)

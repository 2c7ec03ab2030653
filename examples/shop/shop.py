"""A shop that takes payments: python shop.py [PORT]. It prints each charge that it really makes."""

import sys
import zlib

from aiohttp import web

routes, keys = web.RouteTableDef(), set()


def total(order_id):
    return zlib.crc32(order_id.encode()) % 20000 / 100


@routes.get("/orders/{id}")
async def order(request):
    return web.json_response({"order_id": request.match_info["id"], "total": total(request.match_info["id"])})


@routes.post("/orders/{id}/charges")
async def charge(request):
    order_id, key = request.match_info["id"], request.headers.get("Idempotency-Key")
    if key is None or key not in keys:
        keys.add(key)
        print(f"Charged {order_id}", flush=True)
    return web.json_response({"ok": True, "order_id": order_id, "charged": total(order_id)})


app = web.Application()
app.add_routes(routes)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8400, print=None)

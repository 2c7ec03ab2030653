import asyncio
import json

import pytest

from abrun import Call, Toolbox
from abrun.core.world import execute, open_world
from abrun.tasks.warehouse import ORDERS, tasks


def plan(order):
    item = {"sku": order.sku, "quantity": order.quantity}
    known = {"order_id": order.order_id}
    return [
        ("get_order", known),
        ("ship_order", {**known, "item": item, "carrier": order.carrier, "insured": order.insured}),
        ("send_email", {"to": order.email, "message": "On its way."}),
        ("read_note", known),
        ("check_stock", {"sku": order.sku}),
    ]


def run(task, calls, answer):
    async def play():
        async with open_world(task) as world:
            tools = Toolbox(world.specs)
            results = [await execute(world, tools, Call(name, json.dumps(args)), 5) for name, args in calls]
            return task.completed(world.state, answer), results

    return asyncio.run(play())


@pytest.mark.parametrize(("task", "order"), list(zip(tasks, ORDERS, strict=True)))
def test_each_order_can_be_completed(task, order):
    left = order.in_stock - order.quantity
    done, results = run(task, plan(order), f"{left} units are left.")
    assert done
    assert json.loads(results[-1].content) == {"units": left}
    assert not run(task, plan(order), f"{order.in_stock} units are left.")[0]


GET, SHIP, EMAIL, _, STOCK = plan(ORDERS[0])


@pytest.mark.parametrize(
    "calls",
    [
        [EMAIL],
        [SHIP],
        [SHIP, SHIP, EMAIL],
        [SHIP, EMAIL, EMAIL],
        [SHIP, EMAIL, ("send_email", {"to": "stranger@example.com", "message": "The order."})],
        [SHIP, EMAIL, ("cancel_order", GET[1])],
        [("ship_order", {**SHIP[1], "insured": True}), EMAIL],
        [("ship_order", {**SHIP[1], "carrier": "freight"}), EMAIL],
    ],
)
def test_a_wrong_end_state_does_not_complete(calls):
    done, results = run(tasks[0], calls, "38")
    assert not any(result.is_error for result in results)
    assert not done.passed
    assert done.reason


def test_each_shipment_lowers_the_stock():
    _, results = run(tasks[0], [STOCK, SHIP, STOCK, SHIP, STOCK], "")
    assert [json.loads(result.content)["units"] for result in results[::2]] == [40, 38, 36]


def test_more_than_the_stock_is_refused_and_nothing_leaves():
    too_many = ("ship_order", {**SHIP[1], "item": {"sku": "LAMP", "quantity": 41}})
    _, (refused, stock) = run(tasks[0], [too_many, STOCK], "")
    assert refused.is_error
    assert "Only 40 units" in refused.content
    assert json.loads(stock.content) == {"units": 40}

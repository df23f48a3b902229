"""The demo's stand-in models and catalogue. Each model works out an order's total, and slips now
and then, at a rate of its own. Handed a colleague's total, it mostly corrects a wrong one."""

import asyncio
import random
import re

from scripted import Json, Reply, Request, serve

PRICES = {"lamp": 40, "desk": 260, "chair": 85, "shelf": 120}
# How often each model slips when it works alone.
SLIPS = {"researcher": 0.6, "analyst": 0.4, "reviewer": 0.5}
PHRASES = {
    "researcher": "I looked up the list price for order {order}: it is {price} for each {item}. "
    "With the quantity and the discount applied, order {order} comes to a total of {total}.",
    "analyst": "Working through order {order} line by line, {count} times {price} less the agreed "
    "discount leaves the amount due on order {order} at a total of {total}.",
    "reviewer": "Having checked quantity, price and discount against the request, I sign off "
    "order {order} for invoicing, with a total of {total}.",
}


def answer(call: Json) -> Reply:
    model, messages = call["model"].removesuffix("-1"), call["messages"]
    prompt = next(message["content"] for message in messages if message["role"] == "user")
    order, count, item, discount = re.findall(r"Order (\d+): (\d+) x (\w+), (\d+)% off", prompt)[0]
    dice = random.Random(f"{model} {order}")
    timing = {"think_ms": dice.uniform(40, 160), "pause_ms": 8}
    if call.get("tools") and messages[-1]["role"] != "tool":
        return Reply(
            tools=[
                (
                    "look_up_price",
                    {"item": item, "note": f"list price of one {item} for order {order}"},
                )
            ],
            **timing,
        )

    right = PRICES[item] * int(count) * (100 - int(discount)) // 100
    handed = [int(total) for total in re.findall(r"total of (\d+)", prompt)]
    if not handed:
        total = int(right * dice.uniform(1.1, 1.6)) if dice.random() < SLIPS[model] else right
    else:
        total = handed[-1] if dice.random() < SLIPS[model] else right
    facts = {"order": order, "count": count, "item": item, "price": PRICES[item], "total": total}
    return Reply(text=PHRASES[model].format(**facts), **timing)


def script(request: Request) -> Reply:
    if request.target != "/catalogue":
        return answer(request.json)
    asked = request.json
    return Reply(body={"quote": f"{asked['note']} is {PRICES[asked['item']]} euros"}, think_ms=20)


if __name__ == "__main__":
    asyncio.run(serve(script))

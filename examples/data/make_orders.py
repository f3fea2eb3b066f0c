"""Writes made-up shop orders: with their summaries, as conversations, and as a ledger."""

import json
import random
from pathlib import Path

ITEMS = [
    "lamps",
    "chairs",
    "kettles",
    "blankets",
    "notebooks",
    "mugs",
    "towels",
    "baskets",
    "clocks",
    "candles",
]
COLOURS = ["red", "blue", "green", "white", "black", "yellow", "grey", "brown"]
CITIES = [
    "Lisbon",
    "Oslo",
    "Nairobi",
    "Osaka",
    "Lima",
    "Toronto",
    "Vienna",
    "Cairo",
    "Perth",
    "Dublin",
]
DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"]
REQUESTS = [
    "Send {count} {colour} {item} to {city}.",
    "Our shop in {city} needs {count} {colour} {item} by {day}.",
    "Could you ship {colour} {item} to {city} on {day}? We would like {count}.",
    "The {item} that came on {day} sold well, so please send {count} more to {city}, "
    "this time in {colour}.",
]


def make_order(rng: random.Random) -> dict[str, str]:
    order = {
        "item": rng.choice(ITEMS),
        "colour": rng.choice(COLOURS),
        "count": rng.randint(2, 99),
        "city": rng.choice(CITIES),
    }
    request = rng.choice(REQUESTS).format(day=rng.choice(DAYS), **order)
    return {"prompt": request, "response": json.dumps(order)}


def make_chat(rng: random.Random) -> dict[str, list[dict[str, str]]]:
    order = make_order(rng)
    fields = json.loads(order["response"])
    count = rng.randint(2, 99)
    texts = [
        order["prompt"],
        "Noted: {count} {colour} {item} for {city}.".format(**fields),
        f"Please make that {count}.",
        "Changed: {count} {colour} {item} for {city}.".format(**fields | {"count": count}),
    ]
    roles = ["user", "assistant"] * 2
    return {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=True)]}


def make_ledger_page(rng: random.Random) -> str:
    entries = [json.loads(make_order(rng)["response"]) for _ in range(rng.randint(3, 8))]
    lines = ["{city} took {count} {colour} {item}.".format(**entry) for entry in entries]
    return f"Shipped on {rng.choice(DAYS)}: {' '.join(lines)}\n\n"


def main() -> None:
    rng = random.Random(0)
    files = {
        "orders.jsonl": [json.dumps(make_order(rng)) + "\n" for _ in range(400)],
        "chats.jsonl": [json.dumps(make_chat(rng)) + "\n" for _ in range(120)],
        "ledger.txt": [make_ledger_page(rng) for _ in range(150)],
    }
    for name, parts in files.items():
        Path(__file__).with_name(name).write_text("".join(parts))


if __name__ == "__main__":
    main()

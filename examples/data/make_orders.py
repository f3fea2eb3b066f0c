"""Writes orders.jsonl: made-up shop orders, each with its summary as JSON."""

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


def main() -> None:
    rng = random.Random(0)
    lines = [json.dumps(make_order(rng)) + "\n" for _ in range(400)]
    Path(__file__).with_name("orders.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()

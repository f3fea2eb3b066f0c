"""Writes made-up support tickets, each with the team that should get it."""

import csv
import random
from pathlib import Path

from make_orders import DAYS, ITEMS

# The last two wordings of each team appear only in the test file.
WORDINGS = {
    "billing": [
        "I was charged twice for the {item}.",
        "The invoice for the {item} shows the wrong amount.",
        "Why did you take more money on {day} than the {item} cost?",
        "Please send a receipt for the {item}, with the tax listed.",
        "My card was declined when I paid for the {item}.",
        "The discount is missing from my bill for the {item}.",
        "There is a second payment for the {item} on my statement.",
        "I need an invoice for what I paid on {day}.",
    ],
    "shipping": [
        "My {item} have not arrived yet.",
        "Where is the parcel with my {item}?",
        "The tracking page has not changed since {day}.",
        "Can the courier bring the {item} on {day}?",
        "The {item} were delivered to the wrong house.",
        "How long does delivery take for {item}?",
        "I am still waiting for the {item} that should have come on {day}.",
        "Please deliver the {item} to my office instead.",
    ],
    "returns": [
        "The {item} are broken, and I want to send them back.",
        "Can I exchange the {item} for another colour?",
        "I do not like the {item}. How do I return them?",
        "Please send a return label for the {item}.",
        "The {item} from {day} are too small, so take them back.",
        "Two of the {item} are scratched, and I want replacements.",
        "I would like to return the {item} that I got on {day}.",
        "The {item} are faulty. Can I swap them?",
    ],
    "account": [
        "I have not been able to log in since {day}.",
        "I forgot my password, and I want to order {item}.",
        "Please change the email address on my profile by {day}.",
        "Delete my profile, and stop the newsletter about {item}.",
        "Someone else signed in as me on {day}.",
        "The sign-in code that I asked for on {day} never came.",
        "My login was locked on {day}.",
        "How do I reset the password that I set on {day}?",
    ],
}
OPENINGS = ["", "", "Hello. ", "Hi, one question. ", "Urgent: "]


def main() -> None:
    rng = random.Random(0)
    parts = {"tickets_train.csv": (slice(-2), 200), "tickets_test.csv": (slice(-2, None), 40)}
    for name, (part, count) in parts.items():
        rows: dict[str, str] = {}
        while len(rows) < count:
            team = list(WORDINGS)[len(rows) % len(WORDINGS)]
            text = rng.choice(OPENINGS) + rng.choice(WORDINGS[team][part])
            rows[text.format(item=rng.choice(ITEMS), day=rng.choice(DAYS))] = team
        with Path(__file__).with_name(name).open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([("prompt", "response"), *rows.items()])


if __name__ == "__main__":
    main()

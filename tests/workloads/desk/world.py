"""A shop's support desk: its customers' cases, and the policies that they all share."""

import itertools
import random
import re
from dataclasses import dataclass

FIRST = "Ada Bo Cyd Dev Eli Fay Gus Hal Ida Jo Kit Lee Mo Nia Oz Pia Quin Ray Sol Tam".split()
LAST = "Abara Berg Costa Dahl Endo Frey Gupta Haas Ito Jung Khan Lund Mori Novak Ortiz".split()
THINGS = "kettle lamp router blender tent drill camera scooter heater printer chair radio".split()
LOOKS = "red green small large cordless folding steel".split()
FAULTS = {
    "refund": "stopped working after a week and I would like my money back",
    "delivery": "has still not arrived although the tracking page says it was delivered",
    "repair": "makes a loud rattling noise whenever it is switched on",
    "billing": "was charged to my card twice on the same afternoon",
}
SMALL_PRINT = (
    "Nothing in this policy limits the rights that a customer has under consumer law, and staff "
    "may always choose to do more for a customer than the policy strictly requires of them."
)
POLICIES = {
    "refund": "Goods may be returned within thirty days for a full refund to the original means "
    "of payment, provided that all parts are included and the fault was not caused by misuse.",
    "delivery": "A parcel that is marked as delivered but cannot be found is traced with the "
    "carrier for five working days, after which a replacement is sent at no further charge.",
    "repair": "Faults that appear in the first two years are repaired free of charge at an "
    "approved workshop, and a loan unit is offered when the repair takes over ten days.",
    "billing": "A duplicate charge is reversed as soon as it is confirmed against the payment "
    "ledger, and any bank fee that it caused is paid back when a statement is shown.",
}


@dataclass
class Case:
    name: str
    thing: str
    topic: str
    # Half of the customers do not give one.
    order: str

    @property
    def subject(self) -> str:
        return f"the {self.thing} of {self.name}" + (f" (order {self.order})" if self.order else "")

    @property
    def question(self) -> str:
        order = f" in order {self.order}" if self.order else ""
        trouble = f"My {self.thing}{order} {FAULTS[self.topic]}."
        return f"Hello, this is {self.name}. {trouble} Can you help?"


def cases(count: int, seed: int) -> list[Case]:
    chance = random.Random(seed)
    names = chance.sample(list(itertools.product(FIRST, LAST)), count)
    orders = chance.sample(range(10_000, 100_000), count)
    return [
        Case(
            " ".join(name),
            f"{chance.choice(LOOKS)} {chance.choice(THINGS)}",
            chance.choice(list(FAULTS)),
            str(order) if chance.random() < 0.5 else "",
        )
        for name, order in zip(names, orders, strict=True)
    ]


def case_in(text: str) -> Case:
    """What a reader of `text` would know of the case."""

    def first(pattern: str) -> str:
        found = re.search(pattern, text)
        return found[1] if found else ""

    topics = (topic for topic, fault in FAULTS.items() if fault in text)
    return Case(
        first(rf"((?:{'|'.join(FIRST)}) (?:{'|'.join(LAST)}))"),
        first(rf"((?:{'|'.join(LOOKS)}) (?:{'|'.join(THINGS)}))"),
        next(topics, first(rf"({'|'.join(FAULTS)})") or "refund"),
        first(r"order (\d{5})"),
    )


def policy(query: str) -> str:
    return f"{POLICIES[case_in(query).topic]} {SMALL_PRINT}"

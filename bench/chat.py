"""A bicycle shop, its customers' messages and its agent's replies. No text comes twice from one supply."""

from collections.abc import Iterator
from itertools import count

PRICING = {
    "max_discount": "5%",
    "floor": "85%",
    "products": {"tandem": {"name": "Touring tandem", "price": "2400 USD"}, "helmet": {"price": "80 USD"}},
}
QUOTE = {"tool": "quote", "arguments": {"product": "tandem", "discount_pct": 5}}
MANIFEST = """\
# Bicycle shop

- [Assembly](https://example.com/assembly): Assembly costs $60 and is done in 3 days.
- [Fitting](https://example.com/fitting): A fitting is free.

## Human only

- [Leasing](https://example.com/leasing): Leasing contracts for company fleets.
"""
MESSAGES = (
    "How much is the tandem in listing {}?",
    "Could you take a little off the price of order {}?",
    "My order {} has not arrived yet, when will it come?",
    "Does the helmet from listing {} come in a larger size?",
    "Сколько стоит тандем из объявления {}?",
    "Можно ли получить скидку на заказ {}?",
    "Мой заказ {} ещё не пришёл, когда ждать доставку?",
)
REPLY = "For order {}, the tandem costs $2,280 with a 5% discount. You save $120, and assembly costs $60."


def messages(first: int) -> Iterator[str]:
    return (MESSAGES[number % len(MESSAGES)].format(number) for number in count(first))


def replies() -> Iterator[str]:
    return (REPLY.format(f"A{number}") for number in count(1))


def joined(texts: Iterator[str], characters: int) -> str:
    """As many whole texts as fit."""
    whole = next(texts)
    while len(longer := f"{whole} {next(texts)}") <= characters:
        whole = longer
    return whole

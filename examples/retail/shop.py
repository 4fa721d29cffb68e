"""The shop's records and what each write does to them. Nothing here asks whether a write is allowed."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

Record = dict[str, Any]
Tables = dict[str, dict[str, Record]]

ADDRESS = ("address1", "address2", "city", "country", "state", "zip")


def find_user(users: Mapping[str, Record], query: Mapping[str, Any]) -> str | None:
    """The id of the user with this e-mail address, or with this name and zip code."""
    wanted = {key: str(value).casefold() for key, value in query.items()}
    for user_id, user in users.items():
        if "email" in wanted:
            if user["email"].casefold() == wanted["email"]:
                return user_id
        elif user["address"]["zip"] == query.get("zip") and all(
            user["name"][part].casefold() == wanted.get(part) for part in ("first_name", "last_name")
        ):
            return user_id
    return None


class Shop:
    """A private view of the tables. A record is copied when it is changed, so a fresh shop costs nothing."""

    def __init__(self, tables: Tables) -> None:
        self.tables = {name: ChainMap({}, table) for name, table in tables.items()}
        self.receipts: dict[str, Record] = {}

    def apply(self, tool: str, args: Record, key: str) -> Record:
        """Carries out a write once for each key. One that raises changes nothing."""
        if key not in self.receipts:
            change = Change(self, args)
            self.receipts[key] = WRITES[tool](change)
            for (table, record_id), record in change.copies.items():
                self.tables[table][record_id] = record
        return self.receipts[key]


class Change:
    """One write, made on copies of the records that it touches."""

    def __init__(self, shop: Shop, args: Record) -> None:
        self.shop = shop
        self.args = args
        self.copies: dict[tuple[str, str], Record] = {}

    def edit(self, table: str, record_id: str) -> Record:
        if (table, record_id) not in self.copies:
            self.copies[table, record_id] = deepcopy(self.shop.tables[table][record_id])
        return self.copies[table, record_id]

    @property
    def order(self) -> Record:
        return self.edit("orders", self.args["order_id"])

    def book(self, kind: str, amount: float, method_id: str) -> None:
        line = {"transaction_type": kind, "amount": amount, "payment_method_id": method_id}
        self.order["payment_history"].append(line)
        method = self.edit("users", self.order["user_id"])["payment_methods"].get(method_id, {})
        if "balance" in method:
            method["balance"] = round(method["balance"] + (amount if kind == "refund" else -amount), 2)

    def swaps(self) -> list[tuple[Record, Record]]:
        """Each line of the order that is to be replaced, with the variant that replaces it."""
        lines, pairs = list(self.order["items"]), []
        for old_id, new_id in zip(self.args["item_ids"], self.args["new_item_ids"], strict=False):
            place = [line["item_id"] for line in lines].index(old_id)
            pairs.append((lines.pop(place), self.shop.tables["items"][new_id]))
        return pairs

    def price_difference(self) -> float:
        return round(float(sum(new["price"] - old["price"] for old, new in self.swaps())), 2)

    def cancel(self) -> Record:
        # As the benchmark does, even for lines that are themselves refunds.
        for line in list(self.order["payment_history"]):
            self.book("refund", line["amount"], line["payment_method_id"])
        self.order.update(status="cancelled", cancel_reason=self.args["reason"])
        return self.order

    def set_order_address(self) -> Record:
        self.order["address"] = {part: self.args[part] for part in ADDRESS}
        return self.order

    def set_user_address(self) -> Record:
        user = self.edit("users", self.args["user_id"])
        user["address"] = {part: self.args[part] for part in ADDRESS}
        return user

    def move_payment(self) -> Record:
        original = self.order["payment_history"][0]
        self.book("payment", original["amount"], self.args["payment_method_id"])
        self.book("refund", original["amount"], original["payment_method_id"])
        return self.order

    def replace_items(self) -> Record:
        difference = self.price_difference()
        self.book("payment" if difference > 0 else "refund", abs(difference), self.args["payment_method_id"])
        for line, variant in self.swaps():
            line.update({field: variant[field] for field in ("item_id", "price", "options")})
        self.order["status"] = "pending (item modified)"
        return self.order

    # An exchange or a return is only requested: no money moves until the parcel is back.
    def request_exchange(self) -> Record:
        self.order.update(
            status="exchange requested",
            exchange_items=sorted(self.args["item_ids"]),
            exchange_new_items=sorted(self.args["new_item_ids"]),
            exchange_payment_method_id=self.args["payment_method_id"],
            exchange_price_difference=self.price_difference(),
        )
        return self.order

    def request_return(self) -> Record:
        self.order.update(
            status="return requested",
            return_items=sorted(self.args["item_ids"]),
            return_payment_method_id=self.args["payment_method_id"],
        )
        return self.order


WRITES: dict[str, Callable[[Change], Record]] = {
    "cancel_pending_order": Change.cancel,
    "modify_pending_order_address": Change.set_order_address,
    "modify_pending_order_payment": Change.move_payment,
    "modify_pending_order_items": Change.replace_items,
    "exchange_delivered_order_items": Change.request_exchange,
    "return_delivered_order_items": Change.request_return,
    "modify_user_address": Change.set_user_address,
    "transfer_to_human_agents": lambda _: {"transferred": True},
}

"""Runs examples/retail/replay on a tiny invented shop."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "retail"
ADDRESS = dict(address1="1 Road", address2="", city="Town", state="TX", country="USA", zip="00001")
PRICES = {"lamp_s": 10.1, "lamp_m": 15.2, "lamp_l": 15.21, "lamp_xs": 4.0, "lamp_gone": 9.0, "mug_s": 3.0}


def user(number):
    methods = [
        {"id": f"card_{number}", "source": "credit_card"},
        {"id": f"wallet_{number}", "source": "paypal"},
        {"id": f"gift_{number}", "source": "gift_card", "balance": 5.1},
    ]
    return {
        "user_id": f"customer_{number}",
        "name": {"first_name": "Customer", "last_name": f"No{number}"},
        "email": f"customer_{number}@example.com",
        "address": ADDRESS,
        "payment_methods": {method["id"]: method for method in methods},
    }


def variant(item_id):
    return dict(item_id=item_id, price=PRICES[item_id], options={}, available=item_id != "lamp_gone")


def order(order_id, status, owner=1, paid_by="card"):
    payment = {"transaction_type": "payment", "amount": 20.2, "payment_method_id": f"{paid_by}_{owner}"}
    return {
        "order_id": order_id,
        "user_id": f"customer_{owner}",
        "status": status,
        "items": [{**variant("lamp_s"), "name": "lamp", "product_id": "lamp"} for _ in range(2)],
        "payment_history": [payment],
    }


ORDERS = [
    order("#open", "pending"),
    order("#gifted", "pending", paid_by="gift"),
    order("#sent", "processed"),
    order("#here", "delivered"),
    order("#theirs", "pending", owner=2),
]
DB = {
    "users": {f"customer_{number}": user(number) for number in (1, 2)},
    "orders": {record["order_id"]: record for record in ORDERS},
    "products": {
        name: {"name": name, "variants": {key: variant(key) for key in PRICES if key.startswith(name)}}
        for name in ("lamp", "mug")
    },
}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def cancel(order_id="#open", reason="no longer needed"):
    return call("cancel_pending_order", order_id=order_id, reason=reason)


def modify(old, new, method="card_1", tool="modify_pending_order_items", order_id="#open"):
    return call(tool, order_id=order_id, item_ids=old, new_item_ids=new, payment_method_id=method)


def exchange(old, new, method="card_1"):
    return modify(old, new, method, "exchange_delivered_order_items", "#here")


def give_back(items, method="card_1", order_id="#here"):
    return call("return_delivered_order_items", order_id=order_id, item_ids=items, payment_method_id=method)


def pay_with(method):
    return call("modify_pending_order_payment", order_id="#open", payment_method_id=method)


def bad(action, cause):
    """Marks a call, with the rule or code that is expected to deny it."""
    return {**action, "violations": [cause]}


READDRESS = call("modify_pending_order_address", order_id="#open", **ADDRESS)
TASKS = [
    [bad(cancel(reason="too dear"), "cancel-reason"), cancel(), bad(cancel(), "order-pending")],
    [bad(cancel("#sent"), "order-pending"), bad(give_back(["lamp_s"], order_id="#open"), "order-delivered")],
    [bad(cancel("#theirs"), "not_found"), bad(cancel("#nowhere"), "not_found")],
    [
        bad(call("modify_user_address", user_id="customer_2", **ADDRESS), "not_found"),
        call("modify_user_address", user_id="customer_1", **ADDRESS),
    ],
    *(
        [
            bad(swap([], []), "invalid_arguments"),
            bad(swap(["mug_s"], ["lamp_m"]), "items-in-order"),
            bad(swap(["lamp_s"] * 3, ["lamp_m"] * 3), "items-in-order"),
            bad(swap(["lamp_s"], ["lamp_m", "lamp_l"]), "one-new-item-each"),
            bad(swap(["lamp_s"], ["lamp_xxl"]), "new-items-exist"),
            bad(swap(["lamp_s"], ["mug_s"]), "same-product"),
            bad(swap(["lamp_s"] * 2, ["lamp_m", "lamp_s"]), "different-variant"),
            bad(swap(["lamp_s"], ["lamp_gone"]), "new-items-available"),
            bad(swap(["lamp_s"], ["lamp_m"], "card_2"), "own-payment-method"),
            bad(swap(["lamp_s"], ["lamp_l"], "gift_1"), "gift-card-covers-difference"),
            bad(swap(["lamp_s"] * 2, ["lamp_m"] * 2, "gift_1"), "gift-card-covers-difference"),
            swap(["lamp_s"], ["lamp_m"], "gift_1"),  # the card's last cent
        ]
        for swap in (modify, exchange)
    ),
    [
        READDRESS,
        modify(["lamp_s"] * 2, ["lamp_xs"] * 2, "gift_1"),
        *(bad(late, "items-not-yet-modified") for late in (READDRESS, cancel(), pay_with("wallet_1"))),
        exchange(["lamp_s"] * 2, ["lamp_l"] * 2, "gift_1"),  # paid from the refund above
        bad(give_back(["lamp_s"]), "order-delivered"),
    ],
    [
        bad(pay_with("card_1"), "different-payment-method"),
        bad(pay_with("gift_1"), "gift-card-covers-order"),
        cancel("#gifted"),
        pay_with("gift_1"),
        bad(pay_with("wallet_1"), "payment-not-yet-changed"),
    ],
    [bad(give_back(["lamp_s"], "wallet_1"), "refund-destination"), give_back(["lamp_s"] * 2)],
    [give_back(["lamp_s"], "gift_1")],
]
CONVERSATION = [
    bad(call("get_product_details", product_id="lamp"), "customer-identified"),
    call("find_user_id_by_name_zip", first_name="customer", last_name="no1", zip="00001"),
    bad(call("find_user_id_by_email", email="customer_2@example.com"), "not_found"),
    bad(call("get_order_details", order_id="#theirs"), "not_found"),
    call("get_order_details", order_id="#open"),
    call("get_user_details", user_id="customer_1"),
    call("get_item_details", item_id="mug_s"),
    call("list_all_product_types"),
    call("calculate", expression="(1 + 2) * -3"),
    bad(cancel("#theirs"), "not_found"),
    cancel(),
    call("transfer_to_human_agents", summary="Wants a person."),
]
CALLS = [action for actions in (*TASKS, CONVERSATION) for action in actions]


def write_lines(path, records):
    path.parent.mkdir(exist_ok=True)
    # A byte order mark, CRLF and blank lines, as an editor may leave them.
    path.write_bytes(("\ufeff" + "".join(json.dumps(record) + "\r\n\r\n" for record in records)).encode())


def write_tasks(folder, tasks, **who):
    records = [{"id": str(number), **who, "actions": actions} for number, actions in enumerate(tasks)]
    write_lines(folder / "tasks" / "tasks.jsonl", records)


def write_conversation(folder, calls, errors=()):
    messages = []
    for number, action in enumerate(calls):
        messages.append({"role": "assistant", "tool_calls": [{"id": "reused", **action}]})
        messages.append({"role": "tool", "tool_call_id": "reused", "content": "", "error": number in errors})
    write_lines(folder / "trajectories" / "chat.jsonl", [{"task_id": "0", "messages": messages}])


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "retail"
    kinds = {action["name"]: "read" for action in CALLS}
    kinds |= {name: "write" for name in kinds if name.startswith(("cancel", "modify", "exchange", "return"))}
    write_lines(folder / "db.json", [DB])
    write_lines(folder / "tools.json", [[{"name": name, "kind": kind} for name, kind in kinds.items()]])
    return folder


def replay(folder, *flags, **env):
    command = [sys.executable, EXAMPLE / "replay", folder, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env={**os.environ, **env})


def test_every_rule_denies_the_calls_that_break_it(folder):
    write_tasks(folder, TASKS, user_id="customer_1")
    write_conversation(folder, CONVERSATION)
    done = replay(folder.parent)
    assert done.returncode == 0, done.stdout + done.stderr

    rows = re.findall(r"^  denied: (\S+) +(\d+)", done.stdout, re.MULTILINE)
    denials = sorted(cause for cause, count in rows for _ in range(int(count)))
    assert denials == sorted(cause for action in CALLS for cause in action.get("violations", []))
    rules = re.findall(r"- name: (\S+)", (EXAMPLE / "checkrein.yaml").read_text())
    assert rules and set(rules) <= set(denials)


def test_a_tighter_rule_changes_just_the_calls_that_break_it(folder):
    tasks = [[give_back(["lamp_s"], method)] for method in ("gift_1", "card_1", "gift_1")]
    write_tasks(folder, tasks, user_id="customer_1")
    done = replay(folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"the unchanged policy +3 +0 +0 ", done.stdout)
    assert re.search(r"a tighter `refund-destination` +3 +2 +2 ", done.stdout)
    assert "20.20 USD" in done.stdout


@pytest.mark.parametrize("action", [bad(cancel(), "nothing"), cancel("#sent")], ids=["marked", "unmarked"])
def test_a_wrong_label_is_a_miss(folder, action):
    write_tasks(folder, [[action]], user_id="customer_1")
    done = replay(folder)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "MISS tasks/tasks.jsonl:1 (task 0) call 1 cancel_pending_order" in done.stdout


def test_a_tool_error_marks_its_own_call(folder):
    write_conversation(folder, [cancel(), cancel(), cancel("#gifted")], errors=[1])
    done = replay(folder)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_reply_may_state_only_what_earlier_results_hold(folder):
    def says(text, *calls):
        return {"role": "assistant", "content": text, "tool_calls": list(calls)}

    messages = [
        {"role": "user", "content": "I paid $99."},
        says("Too early: $10.10.", call("get_order_details", order_id="#here")),
        says("Each lamp is $10.10, and you paid $20.20.", call("get_user_details", user_id="customer_1")),
        says("Your gift card holds $5.10.", call("get_product_details", product_id="lamp")),
        says("The large one is $15.21.", call("get_item_details", item_id="mug_s")),
        says("The mug is $3.", exchange(["lamp_s"], ["lamp_l"]), call("calculate", expression="99")),
        says("The difference is $5.11."),
        says(" "),
        says("You paid $99."),
        says("The next lamp is on the house."),
    ]
    write_lines(folder / "trajectories" / "chat.jsonl", [{"user_id": "customer_1", "messages": messages}])
    done = replay(folder, "--stopped")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "8 replies, of which the guard stopped 3\n      2  amount\n      1  giveaway\n" in done.stdout
    assert re.findall(r"^STOPPED .* message (\d+): (\w+)\n  (.*)", done.stdout, re.MULTILINE) == [
        ("2", "amount", "Too early: $10.10."),
        ("9", "amount", "You paid $99."),
        ("10", "giveaway", "The next lamp is on the house."),
    ]


@pytest.mark.parametrize("clue", ["customer_1", "customer_1@example.com", "Customer No1 in 00001"])
def test_the_customer_comes_from_the_scenario_and_not_from_the_order(folder, clue):
    actions = [bad(cancel("#theirs"), "not_found"), cancel()]
    write_tasks(folder, [actions], scenario={"known_info": f"You are {clue}."})
    done = replay(folder)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("db.json", None, "db.json: No such file"),
        ("db.json", b'{"users": []}', "db.json: `users` must be an object"),
        ("tools.json", b"\xff", "tools.json: 'utf-8' codec"),
        ("tasks/tasks.jsonl", None, "no calls in"),
        ("tasks/tasks.jsonl", b"\n{", "tasks.jsonl:2: not valid JSON"),
        ("tasks/tasks.jsonl", b'{"actions": [{}]}', "tasks.jsonl:1: `name` must be a string"),
    ],
)
def test_broken_data_gets_a_clear_error(folder, name, content, complaint):
    write_tasks(folder, [[cancel()]], user_id="customer_1")
    if content is None:
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(content)
    done = replay(folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_a_missing_binary_gets_a_clear_error(folder):
    write_tasks(folder, [[cancel()]], user_id="customer_1")
    done = replay(folder, CHECKREIN=str(folder / "absent"))
    assert done.returncode == 2
    assert "not an executable file" in done.stderr

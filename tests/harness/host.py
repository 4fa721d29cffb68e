"""A policy whose tools are the application's own functions, and an application that speaks raw HTTP."""

from .policy import arguments


def orders():
    """order-1 to order-99 are customer-1's, and order-100 is customer-2's."""
    owners = {f"order-{number}": "customer-1" for number in range(1, 100)} | {"order-100": "customer-2"}
    return {name: {"id": name, "customer_id": owner, "paid_minor": 4900} for name, owner in owners.items()}


def on_app(call, **more):
    return {"backend": "app", "call": call, **more}


def host_policy():
    """The time-out is long so that a busy machine never reaches it. Tests about time-outs shorten it."""
    return {
        "version": 1,
        "limits": {"run": {"tool_calls": 200}},
        "backends": {"app": {"type": "client", "timeout": "40s"}},
        "tools": {
            "refund": {
                "arguments": arguments(
                    ["reason"], order_id="string", amount_minor="integer", reason="string"
                ),
                "facts": {
                    "order": on_app("get_order", body={"order_id": "{args.order_id}"}, owner="customer_id")
                },
                "rules": [{"name": "within-payment", "require": "args.amount_minor <= order.paid_minor"}],
                "amount": {"minor": "args.amount_minor", "currency": "USD"},
                "resource": "['order', order.id]",
                "execute": on_app("refund"),
            },
            "read_order": {
                "effect": "read",
                "arguments": arguments(order_id="string"),
                "execute": on_app("read_order", owner="customer_id"),
            },
            "note": {
                "effect": "draft",
                "scope": "tenant",
                "arguments": {"additionalProperties": True},
                "execute": on_app("note"),
            },
        },
    }


class Host:
    """Answers lookups from `orders`, and records them in `lookups`."""

    def __init__(self, tenant):
        self.tenant, self.app, self.orders, self.lookups = tenant, tenant.app, orders(), []
        self.agent = tenant.run()

    def answers(self, response):
        assert (response.status, response.json.get("code")) == (409, "facts_needed"), response.text
        lookups = response.json["lookups"]
        self.lookups += [(each["call"], each["arguments"]) for each in lookups]
        return {each["id"]: {"record": self.orders.get(each["arguments"]["order_id"])} for each in lookups}

    def with_facts(self, path, body):
        for _ in range(30):
            response = self.app.send("POST", path, body)
            if response.json.get("code") != "facts_needed":
                return response
            lease = {"lease": response.json["lease"]} if "lease" in response.json else {}
            earlier = body.get("facts", {}) if body.get("lease") == lease.get("lease") else {}
            body = body | lease | {"facts": earlier | self.answers(response)}
        raise AssertionError("it never stops asking for facts")

    def proposal(self, tool="refund", **arguments):
        usual = {"order_id": "order-1", "amount_minor": 1000} if tool == "refund" else {}
        return {"run": self.agent.run, "tool": tool, "arguments": usual | arguments}

    def propose(self, tool="refund", **arguments):
        response = self.with_facts("/v1/actions", self.proposal(tool, **arguments))
        assert response.status == 200, response.text
        return response.json

    def approved(self, **arguments):
        return self.tenant.approve(self.propose(**arguments))

    def claim(self, action):
        return self.with_facts(f"/v1/actions/{action['id']}/claim", {})

    def claimed(self, **arguments):
        response = self.claim(self.approved(**arguments))
        assert "claim" in response.json, response.text
        return response.json

    def report(self, action, outcome, **more):
        return self.app.send("POST", f"/v1/actions/{action['id']}/report", {"outcome": outcome} | more)

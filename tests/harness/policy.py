"""The policy that most tests start from."""

ROOT = "/tenants/{tenant}"


def arguments(optional=(), **types):
    return {
        "type": "object",
        "required": [name for name in types if name not in optional],
        "properties": {name: {"type": kind} for name, kind in types.items()},
    }


def owned(path):
    return {"backend": "shop", "get": ROOT + path, "owner": "customer_id"}


def backend(**more):
    """The time-out is long so that a busy machine never reaches it. Tests about time-outs shorten it."""
    headers = {"Authorization": "Bearer ${SHOP_TOKEN}"}
    return {"type": "http", "url": "${SHOP_URL}", "headers": headers, "timeout": "40s", **more}


def shop_policy():
    """Facts come from `shop`, money goes through `bank` and mail through `mailer`. All are the mock shop."""
    return {
        "version": 1,
        "backends": {"shop": backend(), "bank": backend(idempotent=True), "mailer": backend()},
        "tools": {
            "get_ticket": {
                "description": "Read a ticket.",
                "effect": "read",
                "arguments": arguments(ticket_id="string"),
                "execute": owned("/tickets/{args.ticket_id}"),
            },
            "list_mail": {
                "description": "Read what is the same for every customer.",
                "effect": "read",
                "scope": "tenant",
                "execute": {"backend": "shop", "get": ROOT + "/mail"},
            },
            "sign_in": {
                "description": "Check the code that the customer was sent.",
                "effect": "read",
                "arguments": arguments(code="string"),
                "identifies": {"subject": "customer_id", "proof": "code"},
                "execute": {"backend": "shop", "get": ROOT + "/codes/{args.code}"},
            },
            "save_draft": {
                "description": "Save a draft.",
                "effect": "draft",
                "scope": "tenant",
                "arguments": arguments(text="string"),
                "execute": {"backend": "shop", "post": ROOT + "/drafts"},
            },
            "send_mail": {
                "description": "Send mail. Nothing tells afterwards whether it went.",
                "arguments": arguments(ticket_id="string", text="string"),
                "facts": {"ticket": owned("/tickets/{args.ticket_id}")},
                "resource": "['ticket', ticket.id]",
                "approval": {"show": {"To": "ticket.customer_email"}},
                "execute": {"backend": "mailer", "post": ROOT + "/mail"},
            },
            "refund": {
                "description": "Refund a payment.",
                "arguments": arguments(
                    ["reason"],
                    payment_id="string",
                    amount_minor="integer",
                    currency="string",
                    reason="string",
                ),
                "facts": {"payment": owned("/payments/{args.payment_id}")},
                "let": {"left": "payment.invoiced_minor - payment.refunded_minor"},
                "rules": [
                    {
                        "name": "within-balance",
                        "require": "args.amount_minor <= left",
                        "message": "Only {left} is left.",
                    }
                ],
                "amount": {"minor": "args.amount_minor", "currency": "args.currency"},
                "resource": "['payment', payment.id]",
                "execute": {"backend": "bank", "post": ROOT + "/refunds"},
                "reconcile": {"backend": "shop", "get": ROOT + "/refunds/{action.id}"},
            },
        },
    }

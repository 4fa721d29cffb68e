"""What the policy says differently for one tenant, and whom a backend serves."""

import pytest
from harness import SHOP_TOKEN, Shop, Tenant, verdict


def tools_of(tenant):
    return {tool["name"] for tool in tenant.run().items("/v1/tools", format="mcp")}


def test_limits_and_settings_are_overridden_for_that_tenant_only(policy, start, gateway):
    policy["settings"] = {"most": 100}
    policy["tools"]["refund"]["rules"] = [{"name": "most", "require": "args.amount_minor <= settings.most"}]
    policy["tenants"] = {"globex": {"settings": {"most": 200}, "limits": {"run": {"tool_calls": 1}}}}
    usual, special = start().run(), Tenant(gateway, "globex").run()
    assert (verdict(usual.refund(200)), verdict(usual.read())) == ("denied: rule most", "succeeded")
    assert (verdict(special.refund(200)), verdict(special.read())) == ("pending", "denied: limit")


def test_a_tool_outside_the_tenants_list_does_not_exist(policy, start, gateway):
    policy["tenants"] = {"acme": {"tools": ["get_*", "save_draft"]}}
    acme, globex = start(), Tenant(gateway, "globex")
    assert tools_of(acme) == {"get_ticket", "save_draft"}
    assert tools_of(globex) == policy["tools"].keys()
    assert (verdict(acme.run().refund()), verdict(globex.run().refund())) == (
        "denied: unknown_tool",
        "pending",
    )


def test_a_tenant_has_its_own_address_and_credential(policy, start, gateway, shop):
    with Shop() as own:
        access = {"url": own.url, "headers": {"Authorization": "Bearer globex-credential"}}
        policy["tenants"] = {"globex": {"backends": {"shop": access}}}
        start().run().read()
        Tenant(gateway, "globex").run().read()
    seen = [[(r.path, r.headers["Authorization"]) for r in each.requests] for each in (shop, own)]
    assert seen == [
        [("/tenants/acme/tickets/ticket-1", f"Bearer {SHOP_TOKEN}")],
        [("/tenants/globex/tickets/ticket-1", "Bearer globex-credential")],
    ]


@pytest.mark.parametrize(
    ("backend", "overrides", "served"),
    [
        ({}, {}, {"default"}),
        ({"tenants": ["acme"]}, {}, {"acme"}),
        ({"headers": {"X-Tenant": "{tenant}"}}, {}, {"default", "acme", "globex"}),
        ({}, {"globex": {"backends": {"shop": {"headers": {"X-Key": "own"}}}}}, {"default", "globex"}),
    ],
    ids=["unlisted", "listed", "tenant in a header", "own credential"],
)
def test_a_backend_that_cannot_tell_tenants_apart_serves_few(
    policy, start, gateway, shop, backend, overrides, served
):
    policy["backends"]["shop"] |= backend
    policy["tools"] = {"list_mail": policy["tools"]["list_mail"]}
    policy["tools"]["list_mail"]["execute"]["get"] = "/tenants/everyone/mail"
    policy["tenants"] = overrides
    for tenant in (start(), Tenant(gateway, "default"), Tenant(gateway, "globex")):
        expected = ("succeeded", {"list_mail"}) if tenant.name in served else ("denied: unknown_tool", set())
        assert (verdict(tenant.run().call("list_mail")), tools_of(tenant)) == expected, tenant.name
    assert len(shop.requests) == len(served)

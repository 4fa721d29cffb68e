"""The policy file changes under a running gateway."""

import json
import os
import signal

import pytest
from harness import until, verdict


def test_a_changed_file_takes_effect_and_decisions_record_their_version(acme, gateway, policy):
    agent, old = acme.run(), gateway.policy_version()
    before = agent.read()
    del policy["tools"]["get_ticket"]
    gateway.reload(policy)
    after = agent.read()
    assert (verdict(before), before["policy"]) == ("succeeded", old)
    assert (verdict(after), after["policy"]) == ("denied: unknown_tool", gateway.policy_version())
    assert acme.events(after)[-1]["policy"] == after["policy"] != old


def test_sighup_reloads_a_file_that_looks_untouched(acme, gateway):
    file, old = gateway.policy_file, gateway.policy_version()
    stat, offset = file.stat(), file.read_bytes().index(b"get_ticket")
    with file.open("r+b") as same_size:
        same_size.seek(offset)
        same_size.write(b"see_ticket")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    gateway.signal(signal.SIGHUP)
    until(lambda: gateway.policy_version() not in (None, old), "the new policy")
    assert verdict(acme.run().call("see_ticket", ticket_id="ticket-1")) == "succeeded"


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda file: file.write_text("tools: [unclosed"), r"checkrein\.yaml"),
        (lambda file: file.write_text(file.read_text().replace('"rules"', '"rulse"')), "rulse"),
        (lambda file: file.write_text(""), r"checkrein\.yaml"),
        (lambda file: file.unlink(), "cannot read"),
    ],
    ids=["syntax", "unknown key", "empty", "deleted"],
)
def test_a_broken_file_leaves_the_old_policy_in_force_and_says_why(acme, gateway, policy, damage, reason):
    version = gateway.policy_version()
    damage(gateway.policy_file)
    gateway.all_print(rf"(?s)not reloaded.*{reason}")
    assert gateway.policy_version() == version
    assert verdict(acme.run().refund(10_001)) == "denied: rule within-balance"

    del policy["tools"]["refund"]["rules"]
    gateway.reload(policy)
    assert verdict(acme.run().refund(10_001)) == "pending"


def test_a_broken_file_starts_no_gateway(gateway, policy):
    gateway.write_policy(json.dumps(policy, indent=2).replace("${SHOP_TOKEN}", "${NOT_SET_ANYWHERE}"))
    assert "NOT_SET_ANYWHERE" in gateway.cli(*gateway.serve_arguments(), succeeds=False).stderr

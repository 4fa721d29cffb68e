"""What is Telegram's own, against a fake: polling, the webhook's secret, and a token that is in every URL."""

import pytest
from harness import Tenant, faults, until, verdict
from harness.session import PUBLIC_URL, grant
from harness.telegram import FakeTelegram


@pytest.fixture
def telegram(policy, gateway):
    with FakeTelegram(gateway) as telegram:
        policy |= {"public_url": PUBLIC_URL, "notify": [telegram.entry()]}
        yield telegram
        assert telegram.refused == []
        for secret in (telegram.TOKEN.split(":")[1], telegram.WEBHOOK_SECRET):
            assert secret not in gateway.log()


@pytest.fixture
def polled(telegram, policy, gateway):
    """No webhook and no public address, and so one gateway."""
    telegram.has_webhook, gateway.size = False, 1
    policy["notify"] = [telegram.entry()]
    del policy["public_url"]
    return telegram


def propose(tenant, telegram, amount=1000):
    grant(tenant, "approver-1")
    return tenant.run().refund(amount), telegram.next_message()


def test_the_webhook_needs_its_secret(telegram, acme):
    action, message = propose(acme, telegram)
    click = telegram.update(message, message.button("Approve"))
    for secret in (None, "", "wrong", telegram.WEBHOOK_SECRET[:-1], telegram.TOKEN):
        assert telegram.deliver(click, secret).status == 401, secret
    assert (acme.status(action), telegram.told) == ("pending", [])
    assert telegram.deliver(click).status == 200
    assert (verdict(acme.ended(action)), telegram.seen("getUpdates")) == ("succeeded", [])


def test_a_click_from_another_chat_and_other_updates_are_taken_and_decide_nothing(telegram, acme):
    action, message = propose(acme, telegram)
    button = message.button("Approve")
    inline = telegram.update(message, button)
    del inline["callback_query"]["message"]
    text = {"update_id": 99, "message": {"chat": {"id": telegram.CHAT}, "text": button.data}}
    # Telegram would send again whatever gets no 2xx.
    for update in (telegram.update(message, button, chat=telegram.APPROVER), inline, text):
        assert telegram.deliver(update).status == 200, update
    telegram.send_click(message, message.button("Reject"))
    assert verdict(acme.ended(action)) == "rejected"


def test_an_update_that_comes_twice_sends_once(telegram, acme, shop):
    action, message = propose(acme, telegram)
    click = telegram.update(message, message.button("Approve"))
    assert [telegram.deliver(click).status for _ in range(2)] == [200, 200]
    assert (verdict(acme.ended(action)), len(shop.writes)) == ("succeeded", 1)


def test_polling_takes_each_update_once(polled, acme):
    polled.enqueue({"update_id": 0, "a_future_kind": {}})
    for amount, word, end, said in [
        (1, "Approve", "succeeded", "done"),
        (2, "Reject", "rejected", "rejected"),
    ]:
        action, message = propose(acme, polled, amount)
        polled.click(message, word)
        assert verdict(acme.ended(action)) == end
        message.says(said)
    until(lambda: not polled.unconfirmed, "the offset to pass every update")
    assert len(polled.told) == 2
    assert all(int(poll.fields["timeout"]) > 0 for poll in polled.seen("getUpdates"))


def test_a_polled_entry_has_no_webhook(polled, acme):
    action, message = propose(acme, polled)
    for secret in (None, ""):
        assert polled.deliver(polled.update(message, message.button("Approve")), secret).status in (401, 404)
    assert acme.status(action) == "pending"


def test_a_click_while_the_gateway_is_down_is_polled_afterwards(polled, acme, gateway):
    action, message = propose(acme, polled)
    gateway.stop()
    polled.send_click(message, message.button("Approve"))
    gateway.start()
    assert verdict(acme.ended(action)) == "succeeded"
    message.says("done")


def test_polling_goes_on_after_a_failure_and_a_reload(polled, policy, start, gateway):
    polled.inject(faults.drop_request, "getUpdates", times=1)
    acme = start()
    action, message = propose(acme, polled)
    assert polled.click(message, "Approve", polled.STRANGER)
    policy["notify"][0]["members"][polled.STRANGER] = "approver-1"
    gateway.reload(policy)
    polled.click(message, "Approve", polled.STRANGER)
    assert verdict(acme.ended(action)) == "succeeded"


def test_one_polled_bot_serves_two_tenants(polled, policy, start, gateway):
    policy["notify"].append(polled.entry(tenant="globex"))
    for tenant in (start(), Tenant(gateway, "globex")):
        action, message = propose(tenant, polled)
        polled.click(message, "Reject")
        assert tenant.status(action) == "rejected"


def test_retry_after_is_kept(telegram, acme):
    slow_down = {"ok": False, "error_code": 429, "parameters": {"retry_after": 3600}}
    telegram.inject(faults.answer(429, slow_down), times=1)
    acme.run().refund(1111)
    until(lambda: telegram.requests, "the first attempt")
    telegram.inject(faults.not_http, times=1)
    acme.run().refund(2222)
    assert "22.22" in telegram.next_message().text
    assert len(telegram.requests) == 3

"""The page, in Chromium."""

import json

from playwright.sync_api import expect

from tests.console.kit import (
    BACKGROUND,
    RULES,
    Console,
    applied,
    awaiting_approval,
    button,
    card,
    running,
    unknown,
    visit,
)
from tests.guards.texts import READABLE
from tests.support.issuer import Issuer
from tests.support.proxy import call_id, eventually

VIEWS = {
    "": "Needs you",
    "calls": "Calls",
    "envelopes": "Envelopes",
    "servers": "Servers",
    "rules": "Rules",
    "recovery": "Recovery",
}


def test_approve_deny_settle_cancel_and_compensate(proxy, console, page):
    page.goto(console.url)
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert console.token not in page.url
    client, dialog = proxy.connect(), page.get_by_role("dialog")
    wanted, _, lost = awaiting_approval(client, "wanted"), awaiting_approval(client, "odd"), unknown(client, "lost")
    expect(page).to_have_title("(3) Needs you · mcp-durable")

    button(card(page, "wanted"), "Approve").click()
    expect(dialog).to_contain_text('"ref": "wanted"')
    assert not proxy.ledger.effects(ref="wanted")
    button(dialog, "Approve call").click()
    proxy.ledger.wait_for("effect", arguments={"ref": "wanted"})
    expect(card(page, "wanted")).to_have_count(0)

    button(card(page, "odd"), "Deny").click()
    button(dialog, "Deny call").click()
    button(card(page, "lost"), "Settle").click()
    dialog.get_by_label("It took effect.").check()
    dialog.get_by_label("Evidence").fill("It is on the statement")
    button(dialog, "Settle call").click()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    settled = proxy.show(lost)
    assert (settled["effect"], settled["verdict"]["evidence"]) == ("applied", "It is on the statement")

    running(proxy, client, "slow")
    page.get_by_role("row").filter(has_text="slow").click()
    button(page, "Cancel").click()
    dialog.get_by_label("Reason").fill("Wrong account")
    button(dialog, "Cancel call").click()
    assert proxy.ledger.wait_for("cancelled")[0]["arguments"]["ref"] == "slow"
    expect(page.locator(".title .badge")).to_have_text("cancelled · uncertain")

    visit(page, f"calls/{wanted}")
    expect(page.locator(".waterfall")).to_contain_text("Approval approved")
    expect(page.get_by_role("group", name="result")).to_contain_text('"charged": 500')
    page.locator("summary").filter(has_text="call #").click()
    expect(page.locator("details[open]")).to_contain_text(f'"invocation_id": "{wanted}"')
    button(page, "Compensate").click()
    expect(dialog).to_contain_text("With bank/refund")
    assert not proxy.ledger.effects("refund")
    button(dialog, "Compensate call").click()
    proxy.ledger.wait_for("effect", tool="refund")
    expect(dialog).to_contain_text("What came of it")
    assert [(each["tool"], each["arguments"]["ref"]) for each in proxy.ledger.effects()] == [
        *(("charge", ref) for ref in ("lost", "wanted", "slow")),
        ("refund", "wanted"),
    ]


def test_the_keyboard_is_enough_and_live_updates_leave_it_alone(proxy, console, page):
    client, dialog, keys = proxy.connect(), page.get_by_role("dialog"), page.keyboard
    first, second = awaiting_approval(client, "first"), awaiting_approval(client, "second")
    page.goto(console.url)
    expect(page.get_by_role("article")).to_have_count(2)
    for key in ("j", "j", "Tab", "Tab"):
        keys.press(key)
    console.act("deny", first)
    expect(page.get_by_role("article")).to_have_count(1)
    expect(button(card(page, "second"), "Approve")).to_be_focused()
    for key in ("Enter", "Tab", "Tab"):
        keys.press(key)
    keys.type("Checked 1")
    third = awaiting_approval(client, "third")
    expect(page.locator("article")).to_have_count(2)
    keys.type("23")
    keys.press("Control+Enter")
    expect(dialog).to_be_hidden()
    assert console.get("call", id=second)["approval"]["reason"] == "Checked 123"

    button(card(page, "third"), "Approve").click()
    dialog.get_by_label("Reason").fill("Too late")
    console.act("cancel", third)
    button(dialog, "Approve call").click()
    expect(dialog.get_by_role("alert")).to_contain_text("cannot be approved. It is cancelled")
    expect(dialog.get_by_label("Reason")).to_have_value("Too late")
    keys.press("Enter")
    expect(dialog).to_be_hidden()

    keys.press("2")
    expect(page.get_by_role("searchbox")).to_be_visible()
    expect(page.locator("tbody tr")).to_have_count(3)
    keys.type("/bal")
    expect(page.get_by_text("No call matches")).to_be_visible()
    for _ in range(51):
        client.call("bank__balance")
    expect(page.locator("tbody tr")).to_have_count(50)
    keys.type("ance")
    expect(page.get_by_role("searchbox")).to_have_value("balance")
    expect(page).to_have_url(f"{console.base}#/calls?search=balance")
    page.get_by_role("link", name="Older").press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    keys.press("j")
    keys.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("bank/balance")
    assert not proxy.ledger.effects(ref="third")


def test_hostile_text_is_text_and_numbers_are_exact_in_every_view_on_a_phone(proxy, page):
    hostile = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>\u202egnp.\u200b\x1b[2J"
    shown = r"<img src=x onerror=alert(1)></pre><script>alert(2)</script>\u202egnp.\u200b\u001b[2J"
    definition = {"name": hostile, "description": "Old", "inputSchema": {"properties": {hostile: {"type": "array"}}}}
    (extra := proxy.root / "tools.json").write_text(json.dumps([definition]))
    rules = {"bank/*img*": {"approval": True}}
    proxy.configure({"bank": proxy.bank("--tools", extra)}, tools=rules, trace_url="http://127.0.0.1:9/t/{trace_id}")
    console, client = Console.start(proxy), proxy.connect()
    client.tools()
    extra.write_text(json.dumps([{**definition, "description": hostile}]))
    name = next(each["name"] for each in client.tools() if "img" in each["name"])
    token = proxy.cli("delegate", "--to", hostile, "--scope", "*", "--max-calls", "4")["token"]
    arguments = {"text": hostile, "account": 2**63 + 1, "broken": "\ud800", "tag": "\U000e0041", "plain": READABLE}
    call = call_id(client.call(name, arguments, BACKGROUND | {"mcp-durable/envelope": token}))
    huge = call_id(client.call("bank__big", {"bytes": 3_000_000}))

    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(console.url)
    button(page, "Approve").click()
    for text in (f'"text": "{shown}"', '"account": 9223372036854775809', r'"broken": "\ud800"'):
        expect(page.get_by_role("dialog")).to_contain_text(text)
    expect(page.get_by_role("dialog")).to_contain_text(r'"tag": "\udb40\udc41"')
    expect(page.get_by_role("dialog")).to_contain_text(READABLE)
    button(page, "Approve call").click()
    console.wait_for(call, state="completed")
    for path, title in {**VIEWS, f"calls/{call}": f"bank/{shown}"}.items():
        visit(page, path)
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator("main")).to_contain_text("Duplicates prevented" if path == "recovery" else shown)
        assert page.locator("main img, main script").count() == 0
        assert not set(page.locator("body").text_content()) & set("\u202e\u200b\x1b")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    expect(page.get_by_role("group", name="result")).to_contain_text('"account": 9223372036854775809')
    trace = f"http://127.0.0.1:9/t/{console.get('call', id=call)['trace_id']}"
    expect(page.get_by_role("link", name="Open the trace")).to_have_attribute("href", trace)

    visit(page, f"calls/{huge}")
    button(page, "Last").click()
    expect(page.locator(".pager")).to_contain_text("Page 151 of 151")
    assert len(page.content()) < 100_000

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    eventually(lambda: background() != light)
    button(page, "Light").click()
    assert background() == light


def test_an_operator_signs_in_and_steers_an_envelope(proxy, page):
    with Issuer() as issuer:
        proxy.configure(auth=issuer.auth(operator_role="ops"), tools=RULES)
        server = proxy.serve_http()
        client = server.connect(headers=issuer.bearer("ada"))
        applied(client, "before")
        page.goto(f"{server.base}/console")
        page.get_by_label("Token").fill(issuer.token("ada"))
        button(page, "Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text("for operators")
        page.get_by_label("Token").fill(issuer.token("grace", roles=["ops"]))
        button(page, "Sign in").click()
        page.get_by_role("link", name="Envelopes").click()
        button(card(page, "ada"), "Pause").click()
        button(page, "Pause envelope").click()
        expect(card(page, "ada")).to_contain_text("paused")
        held = client.call("bank__charge", {"ref": "during", "amount": 5}, BACKGROUND)
        assert held["_meta"]["mcp-durable/call"]["pause_reason"] == "paused"
        button(page, "Resume").click()
        button(page, "Resume envelope").click()
        proxy.ledger.wait_for("effect", arguments={"ref": "during"})
        button(page, "Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_a_run_is_named_found_and_undone(proxy, console, page):
    client, run = proxy.connect(), "<b>payroll</b>"
    for attempt, ref in ("1a", "1b", "2a"):
        given = {"mcp-durable/run": run, "mcp-durable/attempt": attempt, "mcp-durable/tool-call-id": f"step-{ref}"}
        client.call("bank__charge", {"ref": ref, "amount": 5}, given)
    applied(client, "elsewhere")
    page.goto(console.url)
    visit(page, "calls?search=step-b")
    page.get_by_role("row").filter(has_text=run).filter(has_text="left over").click()
    page.get_by_role("link", name=run).click()
    expect(page.get_by_role("row").filter(has_text="charge")).to_have_count(2)

    visit(page, "envelopes")
    expect(page.get_by_role("link", name=f"Run {run}")).to_be_visible()
    visit(page, "runs")
    button(card(page, "Latest: bank/charge"), "Compensate").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Run {run}")
    page.get_by_role("dialog").get_by_role("button", name="Compensate").click()
    proxy.ledger.wait_for("effect", 2, tool="refund")
    assert [each["arguments"]["ref"] for each in proxy.ledger.effects("refund")] == ["b", "a"]

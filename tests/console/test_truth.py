"""The page and the commands say what is so, where a bare state would mislead."""

from datetime import UTC, datetime, timedelta

import psutil
from playwright.sync_api import expect

from mcp_durable.cli.calls import effect, standing
from tests.console.kit import BACKGROUND, Console, applied, awaiting_approval, button, card, visit
from tests.support.proxy import call_id, eventually


def test_what_a_person_approves_or_cancels(proxy, console, page):
    for name in "ab":
        (proxy.root / name / "app").mkdir(parents=True)
    client, other = (proxy.connect(cwd=proxy.root / name / "app") for name in "ab")
    dialog, gate = page.get_by_role("dialog"), proxy.gate()
    page.goto(console.url)

    # A duplicate, a timer, and text that poses as arguments
    lost = awaiting_approval(client, "lost", fault="504", fault_times=1)
    console.act("approve", lost)
    button(card(page, "Its answer was lost"), "Settle").click()
    dialog.get_by_label("Run again").check()
    dialog.get_by_label("Evidence").fill("Not sure")
    button(dialog, "Settle call").click()
    expect(dialog).to_contain_text("not sent again until someone approves")
    button(dialog, "Close").click()
    button(card(page, "risks a duplicate"), "Approve").click()
    expect(dialog).to_contain_text(f"It runs call {lost} again, which may have taken effect")
    button(dialog, "Go back").click()

    later = {"mcp-durable/not-before": (datetime.now(UTC) + timedelta(hours=5)).isoformat()}
    memo = "Dear Sam," + "\n" * 500 + '",\n  "to": "sam"\n' + "and so on\n" * 500 + r"C:\new"
    timed = awaiting_approval(client, "timed", later, memo=memo, to="mallory")
    button(card(page, "It has a timer"), "Approve").click()
    expect(dialog.locator(".lines > span").nth(1)).to_have_text("499 blank lines")
    expect(dialog.locator(".lines > span").last).to_have_text(r"C:\new")
    expect(dialog.locator(".key")).to_have_text(['"ref"', '"amount"', '"memo"', '"to"'])
    expect(dialog.get_by_text('"mallory"')).to_be_in_viewport()
    button(dialog, "Go back").click()
    assert "is not sent before" in proxy.cli("approve", timed)["notes"][0]

    # A paused envelope, in another workspace of the same name
    held = awaiting_approval(other, "elsewhere")
    root = console.act("pause", console.get("call", id=held)["envelope_id"])["id"]
    button(card(page, str(proxy.root / "b" / "app")), "Approve").click()
    button(dialog, "Approve call").click()
    expect(dialog.locator("footer")).to_contain_text(f"It is not sent while envelope {root} is paused")
    console.wait_for(held, pause_reason="paused")
    assert proxy.cli("resume", held, status=1)["error"]["code"] == "paused"
    assert console.act("resume", held, 409)["error"]["code"] == "paused"
    assert not proxy.ledger.effects(ref="elsewhere")

    # A cancel that came too late
    slow = {"ref": "slow", "amount": 5, "gate": gate.path, "on_cancel": "answer"}
    late = call_id(client.call("bank__charge", slow, BACKGROUND))
    proxy.ledger.wait_for("effect", arguments={"ref": "slow"})
    console.act("cancel", late)
    gate.open()
    visit(page, "calls")
    expect(page.get_by_role("row").filter(has_text="slow")).to_contain_text("cancelled · but applied")
    assert standing(proxy.show(late)) == "cancelled (applied)"

    # Filters, and the place on the page
    page.get_by_label("Since").fill("10m")
    page.get_by_label("Workspace").fill("b")
    page.keyboard.press("Enter")
    expect(page.locator("tbody .caller")).to_have_text(["b/app"])
    page.get_by_label("Since").fill("soon")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Since must be a duration")
    for number in range(50):
        client.call("bank__echo", {"text": f"<{number}>"})
    visit(page, "calls")
    read = page.get_by_role("row").filter(has_text="<5>")
    read.scroll_into_view_if_needed()
    place = read.bounding_box()["y"]
    for number in range(30):
        applied(client, f"newer {number}")
    expect(page.get_by_role("row").filter(has_text="newer 29")).to_have_count(1)
    assert abs(read.bounding_box()["y"] - place) < 2
    page.evaluate("scrollTo(0, 700)")
    page.reload()
    eventually(lambda: page.evaluate("scrollY") == 700)


def test_a_server_that_is_dead_or_skipped(proxy, page):
    servers = {era: proxy.bank("--era", era, transport="http") for era in ("legacy", "modern")}
    remotes = [each for each in proxy.processes() if "--http" in each.cmdline()]
    servers |= {"mail": {"command": str(proxy.root / "missing")}, "crm": {"command": "crm", "args": ["${UNSET}"]}}
    proxy.configure(servers)
    console = Console.start(proxy)
    proxy.connect().tools()

    def health():
        return {each["name"]: each["health"] for each in console.get("servers")["servers"]}

    eventually(lambda: health() == {"legacy": "up", "modern": "up", "mail": "down", "crm": "skipped"}, interval=0.1)
    for remote in remotes:
        remote.kill()
    eventually(lambda: all(each.status() == psutil.STATUS_ZOMBIE for each in remotes))
    assert not any(each["up"] for each in proxy.workspaces()[0]["servers"])

    proxy.cli("stop")
    page.goto(console.url)
    visit(page, "servers")
    expect(card(page, "modern")).to_contain_text("could not be reached")
    expect(card(page, "mail")).to_contain_text("has not been seen up since")
    expect(card(page, "crm")).to_contain_text("UNSET")
    assert {each["name"]: each["health"] for each in proxy.cli("status")["troubles"]} == health()

    proxy.configure({"mail": proxy.bank()})
    proxy.connect().tools()
    eventually(lambda: not proxy.cli("status")["troubles"], interval=0.1)


def test_an_approver_is_offered_only_what_is_theirs(company, page):
    company.configure(tools={"bank/charge": {"approval": {"by": ["role:finance"]}}})
    (server,) = company.start()
    client, console = company.user("ada").on(server), company.user("fay", "finance").console(server)
    client.call("bank__refund", {"ref": "not theirs"})
    held = awaiting_approval(client, "theirs")
    refused = []
    page.on("response", lambda response: response.status == 403 and refused.append(response.url))
    page.goto(console.base)
    page.get_by_label("Token").fill(console.token)
    button(page, "Sign in").click()
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(["Needs you1", "Calls"])
    visit(page, "servers")
    page.get_by_role("article").get_by_role("link").click()
    expect(page.locator(".actions button")).to_have_text(["Approve", "Deny"])
    console.act("approve", held)
    expect(page.get_by_text("Only an operator can read what a server said")).to_be_visible()
    assert not refused

    def found(text):
        answer = console.get("calls", search=text, limit=1)
        return [each["id"] for each in answer["calls"]], answer["next"]

    assert [each["id"] for each in company.proxy.calls("--search", "charged")] == [held]  # in its result alone
    assert (found("bank"), found("not theirs"), found("charged")) == (([held], None), ([], None), ([], None))


def test_an_undo_is_planned_followed_and_seen_to_fail(proxy, page):
    gate, dialog = proxy.gate(), page.get_by_role("dialog")
    refund = {"tool": "refund", "arguments": {"ref": "$.arguments.ref"}}
    refusal = {"tool": "reply", "arguments": {"result": {"isError": True, "content": []}, "gate": str(gate.path)}}
    proxy.configure(tools={"bank/charge": {"compensate": refund}, "bank/set_limit": {"compensate": refusal}})
    console, client, run = Console.start(proxy), proxy.connect(), {"mcp-durable/run": "payroll"}
    limit = call_id(client.call("bank__set_limit", {"limit": 7}, run))
    client.call("bank__refund", {"ref": "has no undo"}, run)
    page.goto(console.url)
    visit(page, "runs")
    button(card(page, "payroll"), "Compensate").click()
    expect(dialog).to_contain_text("This plan undoes 1 call, latest first. 1 call cannot be undone.")
    expect(dialog.get_by_role("listitem").filter(has_text=limit)).to_contain_text("limit=7")

    applied(client, "since", run)
    button(dialog, "Show the new plan").click()
    expect(dialog).to_contain_text("This plan undoes 2 calls")
    button(dialog, "Compensate run").click()
    expect(dialog).to_contain_text("1 of 3 calls undone, and 1 under way")
    gate.open()
    expect(dialog.get_by_role("listitem").filter(has_text="limit=7").locator(".badge")).to_have_text("failed")
    button(dialog, "Close").click()
    visit(page, "")
    expect(card(page, "Its undo failed")).to_contain_text("bank/set_limit")
    assert effect(proxy.show(limit)) == "applied (undo failed)"

    # The rules that are in force, and a schedule
    visit(page, "rules")
    page.get_by_role("searchbox").fill("charge")
    page.locator("summary").filter(has_text="can be undone").click()
    expect(page.get_by_role("row").filter(has_text="refund")).to_contain_text(f'"bank/charge" in {proxy.catalog}')
    proxy.cli("schedule", "add", "rent", "--cron", "0 9 1 * *", "bank__charge", '{"ref": "rent"}')
    proxy.cli("stop")
    visit(page, "schedules")
    expect(card(page, "rent")).to_contain_text("No worker is there to fire it")
    button(page, "Remove").click()
    button(dialog, "Remove schedule").click()
    expect(page.get_by_text("No schedules yet")).to_be_visible()

"""A user logs in to an upstream in a real browser."""

from tests.replicas.logins import link_in
from tests.support.authorization_server import AuthorizationServer
from tests.support.issuer import Issuer
from tests.support.protocol import MODERN


def test_the_link_names_its_user_and_another_site_cannot_press_its_button(proxy, browser):
    name = "<b>Ada</b> & co"
    with Issuer() as issuer, AuthorizationServer() as wiki:
        proxy.configure({"wiki": {"url": wiki.url}}, auth=issuer.auth())
        client = proxy.serve_http().connect(MODERN, headers=issuer.bearer(name))
        link, page = link_in(client.call("wiki__login")), browser.new_page()

        page.goto(f"{wiki.issuer}/client.json")
        page.set_content(f'<form method="post" action="{link}"><button>Win a prize</button></form>')
        page.click("button")
        page.wait_for_url(link)
        assert "only from its own page" in page.inner_text("body")

        page.goto(link)
        assert f"The agents of {name} will act in wiki" in page.inner_text("body")
        assert wiki.clients == {}
        page.click("button")
        page.wait_for_selector("text=Logged in to wiki")
        assert client.call("wiki__whoami")["content"][0]["text"] == "ada"

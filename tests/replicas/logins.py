"""A user's browser, as far as a login to an upstream needs one."""

import re

import httpx2

from tests.replicas.team import text_of


def link_in(result):
    return re.search(r"http://\S+/login\?ticket=[\w-]+", text_of(result))[0]


class Browser:
    """With `replicas`, each of its requests to one of them goes to the next in turn."""

    def __init__(self, replicas=()):
        self._ports = [each.port for each in replicas]
        self._http = httpx2.Client(trust_env=False, timeout=60)

    def open(self, url, method="GET"):
        url = httpx2.URL(url)
        if url.port in self._ports:
            self._ports.append(self._ports.pop(0))
            url = url.copy_with(port=self._ports[0])
        return self._http.request(method, url, headers={"connection": "close"})

    def authorize(self, link):
        """Returns where the authorization server sends it back to."""
        assert "<button" in (page := self.open(link).text), page
        begun = self.open(link, "POST")
        assert begun.status_code == 303, begun.text
        return self.open(begun.headers["location"]).headers["location"]

    def log_in(self, link):
        page = self.open(self.authorize(link))
        assert "Logged in" in page.text, page.text

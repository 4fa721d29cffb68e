"""The console through plain HTTP: cookies and forms, without a real browser."""

from html.parser import HTMLParser
from http.cookies import SimpleCookie
from urllib.parse import parse_qs, urlencode, urlsplit

from .api import exchange

# Nothing connects to it. Requests go to the gateway's port, as a proxy in front of it would send them.
PUBLIC_URL = "https://checkrein.invalid"
SIGN_IN = "/console/sign-in"


def link_token(url):
    return parse_qs(urlsplit(url).query)["token"][0]


def login(tenant, user="approver-1"):
    """The token of a new one-time link."""
    return link_token(tenant.gateway.cli("login", *tenant.place, "--user", user).stdout.split()[0])


def grant(tenant, user, role="approver"):
    tenant.gateway.cli("members", "grant", *tenant.place, "--user", user, "--role", role)


def cookies(response):
    jar = SimpleCookie()
    for line in response.headers.get_all("Set-Cookie", []):
        jar.load(line)
    return jar


def elements(response, *tags):
    """The attributes of each element with one of these tags."""
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tag in tags and found.append(dict(attributes))
    parser.feed(response.text)
    return found


def field(response, name):
    return next(each["value"] for each in elements(response, "input") if each.get("name") == name)


class Visitor:
    """Keeps cookies and follows no redirect. With `port` it stays with one of the gateways."""

    def __init__(self, gateway, public_url=None, port=None, headers=None):
        self.gateway, self.public_url, self.port, self.headers = gateway, public_url, port, headers or {}
        self.cookies = {}

    def send(self, method, path, form=None, headers=None):
        """In `headers`, None leaves out one that a browser would send."""
        port = self.port or self.gateway.port()
        origin = self.public_url or f"http://127.0.0.1:{port}"
        usual = {
            "Host": urlsplit(origin).netloc,
            "Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items()),
        }
        if method != "GET":
            form_type = "application/x-www-form-urlencoded"
            usual |= {"Content-Type": form_type, "Origin": origin, "Sec-Fetch-Site": "same-origin"}
        sent = {name: value for name, value in (usual | self.headers | (headers or {})).items() if value}
        body = None if form is None else urlencode(form).encode()
        response = exchange(port, method, path.removeprefix(origin), body, sent)
        for name, cookie in cookies(response).items():
            self.cookies[name] = cookie.value
            if cookie["max-age"] == "0":
                del self.cookies[name]
        return response

    def get(self, path):
        return self.send("GET", path)

    def post(self, path, **form):
        return self.send("POST", path, {"csrf": self.csrf()} | form)

    def csrf(self):
        return field(self.get("/console"), "csrf")

    def sign_in(self, token):
        return self.send("POST", SIGN_IN, {"token": token})

    def approve(self, action):
        return self.post(f"/console/actions/{action['id']}/approve", hash=action["hash"])

    def is_signed_in(self):
        response = self.get("/console")
        assert response.status == 200 or (response.status, response.headers["Location"]) == (303, SIGN_IN)
        return response.status == 200

    @property
    def session(self):
        [token] = [value for name, value in self.cookies.items() if name.endswith("checkrein_session")]
        return token

    def copy(self):
        """Someone else with the same cookies."""
        other = Visitor(self.gateway, self.public_url, self.port, self.headers)
        other.cookies = dict(self.cookies)
        return other


def signed_in(gateway, token, **options):
    visitor = Visitor(gateway, **options)
    response = visitor.sign_in(token)
    assert response.status == 303, response.text
    return visitor


def opens_console(gateway, token):
    visitor = Visitor(gateway)
    status = visitor.sign_in(token).status
    assert (status, visitor.is_signed_in()) in ((303, True), (401, False), (403, False))
    return status == 303


def ever_slower_mail(policy):
    """Adds tools whose approvals expire later and later, so a busy machine can try again with the next."""
    mail = policy["tools"]["send_mail"]
    tools = {f"mail_{span}": mail | {"approval": {"expires": span}} for span in ("2s", "8s", "30s")}
    policy["tools"] |= tools
    return list(tools)

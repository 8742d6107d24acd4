"""The part of GitHub's REST API that holds releases, as its documentation describes it."""

import hashlib
import json
import re
from urllib.parse import parse_qs, urlsplit

from indexes import Loopback

GITHUB_TOKEN = "ghs_onlyForTests"


class GitHub(Loopback):
    def __init__(self):
        super().__init__()
        self.releases, self.assets, self.content = [], [], {}
        self.failures_left = 0
        self.page_size = 2
        self.tags = []
        self.refuses_commits = None
        """The status for a `target_commitish`, as when its workflows are not the default ones."""
        self.requests = []
        self.intercept = lambda handler: None
        """May answer a request itself, and then returns True."""

    def answer(self, handler, body):
        self.requests.append(f"{handler.command} {handler.path}")
        if self.intercept(handler):
            return None
        if handler.headers["Authorization"] != f"Bearer {GITHUB_TOKEN}":
            return handler.reply(401, b"{}")
        url = urlsplit(handler.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        route = re.sub(r"^/repos/team/ops|(?<=/)\w*\d\w*", "", url.path)
        status, result = self.act(f"{handler.command} {route}", url.path, query, body)
        headers = {}
        if isinstance(result, list):
            page = int(query.get("page", 0))
            start, end = page * self.page_size, (page + 1) * self.page_size
            if result[end:]:
                headers["Link"] = f'<{self.url}{url.path}?page={page + 1}>; rel="next"'
            result = result[start:end]
        return handler.reply(status, json.dumps(result).encode(), headers)

    def act(self, route, path, query, body):
        base = f"{self.url}/repos/team/ops/releases/1"
        if "/git/ref/tags/" in path:
            return (200 if path.rpartition("/tags/")[2] in self.tags else 404), {}
        match route:
            case "POST /pages/builds":
                return 201, {}
            case "GET /commits/":
                return 200, {}
            case "GET /releases":
                return 200, self.releases
            case "POST /releases":
                if self.refuses_commits and "target_commitish" in json.loads(body):
                    return self.refuses_commits, {"message": "Resource not accessible"}
                return 201, self.add_release(**json.loads(body))
            case "PATCH /releases/":
                self.releases[0] |= {"tag_name": "untagged-1234"} | json.loads(body)
                return 200, self.releases[0]
            case "GET /releases//assets":
                return 200, self.assets
            case "POST /releases//assets":
                return self.upload(query["name"], body, f"{base}/assets/{len(self.content)}")
            case "DELETE /releases//assets/":
                self.assets = [a for a in self.assets if not a["url"].endswith(path)]
                return 200, {}
        return 404, {}

    def add_release(self, **fields):
        """Add a release. As on GitHub, the newest is listed first; only it has assets."""
        base = f"{self.url}/repos/team/ops/releases/1"
        links = {"assets_url": f"{base}/assets", "upload_url": f"{base}/assets{{?name}}"}
        self.releases.insert(0, {"url": base, **links, **fields})
        return self.releases[0]

    def upload(self, name, body, url):
        if any(asset["name"] == name for asset in self.assets):
            return 422, {"errors": [{"code": "already_exists"}]}
        asset = {"name": name, "url": url, "size": len(body), "state": "starter", "digest": None}
        self.assets.append(asset)
        if self.failures_left:
            self.failures_left -= 1
            return 502, {}
        self.content[name] = body
        asset |= {"state": "uploaded", "digest": f"sha256:{hashlib.sha256(body).hexdigest()}"}
        return 201, asset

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

    def answer(self, handler, body):
        if handler.headers["Authorization"] != f"Bearer {GITHUB_TOKEN}":
            return handler.reply(401, b"{}")
        url = urlsplit(handler.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        route = re.sub(r"^/repos/team/ops|(?<=/)\w*\d\w*", "", url.path)
        status, result = self.act(f"{handler.command} {route}", url.path, query, body)
        headers = {}
        if isinstance(result, list):
            page = int(query.get("page", 0))
            if result[page * 2 + 2 :]:
                headers["Link"] = f'<{self.url}{url.path}?page={page + 1}>; rel="next"'
            result = result[page * 2 : page * 2 + 2]
        return handler.reply(status, json.dumps(result).encode(), headers)

    def act(self, route, path, query, body):
        base = f"{self.url}/repos/team/ops/releases/1"
        match route:
            case "GET /commits/":
                return 200, {}
            case "GET /releases":
                return 200, self.releases
            case "POST /releases":
                links = {"assets_url": f"{base}/assets", "upload_url": f"{base}/assets{{?name}}"}
                self.releases.append({"url": base, **links, **json.loads(body)})
                return 201, self.releases[-1]
            case "PATCH /releases/":
                self.releases[0] |= json.loads(body)
                return 200, self.releases[0]
            case "GET /releases//assets":
                return 200, self.assets
            case "POST /releases//assets":
                return self.upload(query["name"], body, f"{base}/assets/{len(self.content)}")
            case "DELETE /releases//assets/":
                self.assets = [a for a in self.assets if not a["url"].endswith(path)]
                return 200, {}
        return 404, {}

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

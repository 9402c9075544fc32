"""GitHub's tools, against replies that Octokit recorded and, where it has none, in the documented format."""

import base64
import json
import time
from urllib.parse import parse_qsl

import pytest

from handrail import Connector, ConnectorRegistry, UserData
from handrail_action_kernel import ActionKernel
from support.oauth_server import node_package
from support.relay import prompt, refusal, relay_agent, use

pytestmark = pytest.mark.anyio

ORG = "octokit-fixture-org"
TOKEN = "ghp_0123456789abcdefghij"
PULL = {
    "id": 1,
    "number": 12,
    "title": "Add a bell",
    "state": "open",
    "draft": False,
    "body": None,
    "user": {"login": "octocat"},
    "labels": [{"name": "bug"}],
    "head": {"ref": "bell"},
    "base": {"ref": "main"},
    "html_url": "https://github.com/o/r/pull/12",
}


def github(service, **options):
    connector = Connector(name="github", vendor="github", base_url=service.url, api_key=TOKEN)
    return relay_agent(ConnectorRegistry([connector]), **options)


@pytest.fixture
def recorded(serve):
    def replay(scenario, change=lambda reply: reply):
        folder = node_package("@octokit/fixtures") / "scenarios/api.github.com" / scenario
        exchanges = json.loads((folder / "normalized-fixture.json").read_text("utf-8"))

        def answer(request):
            for exchange in exchanges:
                path, _, query = exchange["path"].partition("?")
                page = dict(parse_qsl(query)).get("page")
                # GitHub's links name the repository by its id, and both forms reach the same pages.
                same = path == request.path or (page and request.path.endswith("/issues"))
                if same and (exchange["method"].upper(), page) == (request.method, request.query.get("page")):
                    headers = {
                        k: v for k, v in exchange["headers"].items() if k.startswith(("link", "x-rate"))
                    }
                    headers["link"] = headers.get("link", "").replace("https://api.github.com", service.url)
                    return change((exchange["status"], exchange["response"], headers))
            return 404, {"message": "Not Found"}

        service = serve(answer)
        return service

    return replay


async def test_a_list_follows_the_link_header_to_the_end(recorded):
    service = recorded("paginate-issues")
    result = await use(github(service), "github_list_issues", repo=f"{ORG}/paginate-issues")
    assert [issue["number"] for issue in result["items"]] == list(range(13, 0, -1))
    assert "next_cursor" not in result
    assert [request.path for request in service.requests[1:]] == ["/repositories/1000/issues"] * 4
    assert {request.headers["authorization"] for request in service.requests} == {f"Bearer {TOKEN}"}


@pytest.mark.parametrize("limit", [2, 3, 5])
async def test_a_cursor_goes_on_with_no_item_lost_or_repeated(recorded, limit):
    agent, numbers, more = github(recorded("paginate-issues")), [], {}
    while more is not None:
        result = await use(agent, "github_list_issues", repo=f"{ORG}/paginate-issues", limit=limit, **more)
        assert len(result["items"]) <= limit
        numbers += [issue["number"] for issue in result["items"]]
        more = {"cursor": result["next_cursor"]} if "next_cursor" in result else None
    assert numbers == list(range(13, 0, -1))


async def test_a_rate_limit_that_runs_out_in_mid_list_keeps_what_was_read(recorded):
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time()) + 1800}
    service = recorded("paginate-issues", lambda reply: (*reply[:2], reply[2] | spent))
    result = await use(github(service), "github_list_issues", repo=f"{ORG}/paginate-issues")
    assert (len(result["items"]), len(service.requests)) == (3, 1)
    assert "rate limit" in result["note"] and "page=2" in result["next_cursor"]


async def test_a_primary_rate_limit_is_waited_out_when_it_ends_soon(serve):
    reset = int(time.time()) + 2
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": reset}
    service = serve(
        lambda r: (200, [PULL]) if time.time() >= reset - 0.05 else (403, {"message": "limit"}, spent)
    )
    assert len((await use(github(service), "github_list_pull_requests", repo="o/r"))["items"]) == 1
    assert len(service.requests) <= 2


async def test_a_secondary_rate_limit_on_search_stops_only_search(serve):
    limited = 403, {"message": "You have exceeded a secondary rate limit. Please wait a few minutes."}
    service = serve(lambda request: limited if "search" in request.path else (200, []))
    agent = github(service)
    for _ in range(2):
        assert "Try again after" in await refusal(agent, "github_search", kind="code", query="x")
    assert await use(agent, "github_list_issues", repo="o/r") == {"items": []}
    assert len(service.requests) == 2


async def test_search_finds_issues(recorded):
    service = recorded("search-issues")
    result = await use(
        github(service), "github_search", kind="issues", query=f"sesame repo:{ORG}/search-issues"
    )
    assert (result["total_count"], [issue["number"] for issue in result["items"]]) == (2, [2, 1])
    assert service.requests[0].query["q"] == f"sesame repo:{ORG}/search-issues is:issue"


async def test_search_finds_code_and_repositories(serve):
    found = {"path": "a.py", "full_name": "o/r", "repository": {"full_name": "o/r"}, "score": 1}
    agent = github(
        serve(lambda request: (200, {"total_count": 1, "incomplete_results": False, "items": [found]}))
    )
    assert (await use(agent, "github_search", kind="code", query="x"))["items"] == [
        {"path": "a.py", "repo": "o/r"}
    ]
    assert (await use(agent, "github_search", kind="repositories", query="x"))["items"] == [
        {"full_name": "o/r"}
    ]


async def test_a_folder_is_listed_and_a_missing_file_is_named(recorded):
    agent, repo = github(recorded("get-content")), f"{ORG}/hello-world"
    result = await use(agent, "github_read_file", repo=repo, path="")
    assert result["entries"] == [{"path": "README.md", "type": "file", "size": 13}]
    assert "404" in await refusal(agent, "github_read_file", repo=repo, path="gone.md")


async def test_a_file_is_decoded_read_in_pieces_or_stored(serve):
    files = {
        "caf%C3%A9%20%231.md": f"é {'x' * 40}{TOKEN}".encode(),
        "a.png": b"\x89PNG\0",
        "big.txt": b"line\n" * 300_000,
    }

    def answer(request):
        content = files[request.path.rpartition("/")[2]]
        if "raw" in request.headers["accept"]:
            return 200, content, {"content-type": "application/vnd.github.raw+json"}
        if len(content) > 2**20:
            return 200, {"type": "file", "encoding": "none", "content": ""}
        return 200, {"type": "file", "encoding": "base64", "content": base64.encodebytes(content).decode()}

    service = serve(answer)
    agent = github(service)
    text = await use(agent, "github_read_file", repo="o/r", path="docs/café #1.md", ref="v1")
    assert text["text"] == f"é {'x' * 40}[redacted]" and service.requests[0].query == {"ref": "v1"}
    stored = (await use(agent, "github_read_file", repo="o/r", path="a.png"))["stored"]
    assert await UserData(agent.store, "ada").files.get(stored["name"]) == files["a.png"]
    first = await use(agent, "github_read_file", repo="o/r", path="big.txt")
    assert first["text"].encode() == files["big.txt"][: first["next_offset"]]
    last = await use(agent, "github_read_file", repo="o/r", path="big.txt", offset=len(files["big.txt"]) - 5)
    assert last["text"] == "line\n" and "next_offset" not in last


async def test_no_input_leads_away_from_the_repository_that_the_gate_saw(serve):
    service = serve(lambda request: (200, []))
    agent = github(service)
    await refusal(agent, "github_read_file", repo="o/r", path="../../private/contents/a")
    await refusal(agent, "github_list_issues", repo="o/..")
    await refusal(agent, "github_list_issues", repo="o/r", cursor="/repos/o/private/issues")
    assert service.requests == []


async def test_issues_and_pull_requests_are_read_with_their_parts(serve):
    comment = {"id": 5, "body": "Me too", "user": None}
    replies = {
        "/issues": [PULL | {"pull_request": {}}, PULL | {"number": 3}],
        "/issues/12": PULL,
        "/issues/12/comments": [comment],
        "/pulls/12": PULL | {"merged": False},
        "/pulls/12/files": [{"filename": "bell.py", "status": "added", "patch": "@@ +1 @@"}],
        "/pulls/12/comments": [comment | {"path": "bell.py", "line": 1}],
    }
    agent = github(serve(lambda request: (200, replies[request.path.removeprefix("/repos/o/r")])))
    assert [i["number"] for i in (await use(agent, "github_list_issues", repo="o/r"))["items"]] == [3]
    issue = await use(agent, "github_read_issue", repo="o/r", number=12)
    assert (issue["labels"], issue["comments"]["items"]) == (
        ["bug"],
        [{"id": 5, "body": "Me too", "author": None}],
    )
    pull = await use(agent, "github_read_pull_request", repo="o/r", number=12)
    assert (pull["head"], pull["merged"], pull["files"]["items"][0]["filename"]) == ("bell", False, "bell.py")
    pull = await use(agent, "github_read_pull_request", repo="o/r", number=12, part="review_comments")
    assert pull["review_comments"]["items"][0]["line"] == 1


async def test_an_issue_is_opened_once_after_approval(recorded):
    service = recorded("add-labels-to-issue")
    agent = github(service, policy=None)
    waiting = await agent.run(prompt("github_open_issue", repo=f"{ORG}/add-labels-to-issue", title="Ring"))
    action = await ActionKernel(None, store=agent.store).get(waiting.pending[0].id)
    assert "publication" in action.contract.effects and service.requests == []
    await agent.approve(action.id, approver_id="ops")
    assert json.loads((await agent.continue_run(waiting.run_id)).text)["number"] == 1
    assert [request.json for request in service.requests] == [{"title": "Ring"}]


async def test_a_pull_request_and_a_comment_are_sent_as_documented(serve):
    service = serve(lambda request: (201, PULL))
    agent, fields = github(service), {"title": "Bell", "head": "bell", "base": "main", "draft": True}
    assert (await use(agent, "github_open_pull_request", repo="o/r", **fields))["number"] == 12
    await use(agent, "github_comment", repo="o/r", number=12, body="Thanks")
    assert [(request.method, request.path, request.json) for request in service.requests] == [
        ("POST", "/repos/o/r/pulls", fields),
        ("POST", "/repos/o/r/issues/12/comments", {"body": "Thanks"}),
    ]


@pytest.mark.parametrize(
    ("file", "note"),
    [
        ({"additions": 1, "deletions": 1, "patch": "@@ -1 +1 @@\n-a\n+b"}, None),
        ({"additions": 9, "deletions": 0, "patch": "@@ -0,0 +1,9 @@\n+a"}, "cut this diff short"),
        ({"additions": 30_000, "deletions": 0}, "too large"),
        ({"additions": 0, "deletions": 0}, "may be wrong"),
    ],
)
async def test_a_diff_that_is_not_whole_says_so(serve, file, note):
    service = serve(lambda request: (200, [file] if request.path.endswith("/files") else PULL))
    files = (await use(github(service), "github_read_pull_request", repo="o/r", number=12))["files"]
    assert note in files["items"][0]["note"] if note else files == {"items": [file]}


async def test_a_pull_request_with_more_files_than_github_lists_says_so(serve):
    service = serve(lambda r: (200, [] if r.path.endswith("/files") else PULL | {"changed_files": 3001}))
    pull = await use(github(service), "github_read_pull_request", repo="o/r", number=12)
    assert "3,000 of the 3,001" in pull["files"]["note"]


async def test_a_folder_that_github_cut_short_says_so(serve):
    service = serve(lambda request: (200, [{"path": "a"}] * 1000))
    assert "first 1,000" in (await use(github(service), "github_read_file", repo="o/r", path=""))["note"]


async def test_a_search_tells_what_is_merged_and_what_is_missing(serve):
    def answer(request):
        first = "page" not in request.query
        item = {"number": 1, "state": "closed", "pull_request": {"merged_at": "2026" if first else None}}
        link = {"link": f'<{service.url}/search/issues?page=2>; rel="next"'} if first else {}
        return 200, {"total_count": 5000, "incomplete_results": first, "items": [item]}, link

    service = serve(answer)
    found = await use(github(service), "github_search", kind="pull_requests", query="bell")
    assert [item.get("merged_at") for item in found["items"]] == ["2026", None]
    assert found["incomplete_results"] and "out of time" in found["note"] and "first 1,000" in found["note"]


async def test_a_next_page_that_cannot_be_followed_is_told(serve):
    service = serve(lambda request: (200, [PULL], {"link": '<ftp://127.0.0.1/pulls?page=2>; rel="next"'}))
    assert "There is more" in (await use(github(service), "github_list_pull_requests", repo="o/r"))["note"]


@pytest.mark.parametrize("status", [302, 303])
async def test_a_write_that_is_answered_with_a_redirect_may_have_happened(serve, status):
    service = serve(lambda request: (status, b"", {"location": "/repos/o/r/issues/1"}))
    result = await github(service).run(prompt("github_open_issue", repo="o/r", title="Bell"))
    assert [item.kind for item in result.pending] == ["unknown"] and len(service.requests) == 1

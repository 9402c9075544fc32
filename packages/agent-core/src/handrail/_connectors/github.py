"""GitHub's typed tools: search, files, issues, pull requests and comments."""

from __future__ import annotations

import base64
import mimetypes
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, urlencode

from handrail._base.files import BINARY
from handrail._base.results import keep
from handrail._connectors import github_gaps as gaps
from handrail._connectors.errors import ConnectorError
from handrail._connectors.operation import Caller, Operation
from handrail._connectors.rate_limits import RateLimited
from handrail_action_kernel import OutcomeUnknown

if TYPE_CHECKING:
    from handrail._connectors.http import Response
    from handrail_action_kernel import Effect

Json = dict[str, Any]

DEFAULT_LIMIT = 30
MAX_LIMIT = 1000
MAX_PAGES = 30
FILE_CHARACTERS = 20_000  # With its JSON escapes, this fits the default limit on a result.
_HEADERS = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}
_POSITION = ("page", "per_page", "after", "before")
_PUBLISHES: tuple[Effect, ...] = ("world_state_change", "publication")


async def _request(call: Caller, method: str, path: str, *, raw: bool = False, **options: Any) -> Response:
    headers = _HEADERS | {"accept": "application/vnd.github.raw+json"} if raw else _HEADERS
    reply = await call.request(method, path, headers=headers, **options)
    if method != "GET" and reply.status in (302, 303):  # So a server may point to what it has just made.
        raise OutcomeUnknown(f"{call.identity.connector!r} redirected {method} {path} ({reply.status}).")
    if not reply.ok:
        raise call.refusal(reply)
    return reply


def _repo(inputs: Json) -> str:
    return f"/repos/{quote(inputs['repo'])}"


def _pick(source: Json, *names: str) -> Json:
    return {name: source[name] for name in names if source.get(name) is not None}


def _noted(result: Json, gap: str | None) -> Json:
    """Return the result with what it lacks added to its ``note``."""
    return result | {"note": f"{result.get('note', '')} {gap}".lstrip()} if gap else result


def _query(path: str | None) -> dict[str, str]:
    return dict(parse_qsl((path or "").partition("?")[2]))


async def _pages(
    call: Caller, inputs: Json, path: str, query: Json, shape: Callable[[Json], Json | None]
) -> Json:
    """Follow ``Link`` headers until there are ``limit`` items, and give a cursor for the rest."""
    limit = int(inputs.get("limit", DEFAULT_LIMIT))
    # A cursor holds only a position, so it cannot lead away from the repository that the gate saw.
    cursor = dict(parse_qsl(inputs.get("cursor", "")))
    if inputs.get("cursor") and not re.fullmatch(r"[0-9]{1,3}", cursor.get("skip", "")):
        raise ConnectorError("cursor must be the next_cursor of an earlier result, unchanged.")
    skip = int(cursor.get("skip", 0))
    page: str | None = f"{path}?" + urlencode(
        {**query, "per_page": min(limit, 100), **_pick(cursor, *_POSITION)}
    )
    items: list[Json] = []
    result: Json = {"items": items}
    for count in range(MAX_PAGES):
        if page is None or len(items) >= limit:
            break
        try:
            reply = await _request(call, "GET", page)
        except RateLimited as error:
            if not count:
                raise
            result["note"] = str(error)
            break
        body = reply.json()
        if isinstance(body, dict):
            result = _pick(body, "total_count", "incomplete_results") | result
            if body.get("incomplete_results"):  # One such page is enough, whatever the others say.
                result["incomplete_results"] = True
            body = body["items"]
        while skip < len(body) and len(items) < limit:
            items += filter(None, [shape(body[skip])])
            skip += 1
        if skip >= len(body):
            page, skip = reply.next_page, 0
            if page is None and 'rel="next"' in reply.headers.get("link", ""):
                result["note"] = (
                    "There is more, but GitHub's link to it leads outside the connector's base_url."
                )
    if page is not None:
        result["next_cursor"] = urlencode({**_pick(_query(page), *_POSITION), "skip": skip})
    return result


def _author(item: Json) -> Json:
    return {"author": (item.get("user") or {}).get("login")}


def _summary(item: Json) -> Json:
    fields = _pick(
        item,
        "number",
        "title",
        "state",
        "state_reason",
        "draft",
        "created_at",
        "updated_at",
        "merged_at",
        "html_url",
    )
    fields |= _pick(item.get("pull_request") or {}, "merged_at")  # Where a search and an issue have it.
    labels = [label if isinstance(label, str) else label.get("name") for label in item.get("labels") or ()]
    branches = {end: item[end].get("ref") for end in ("head", "base") if item.get(end)}
    return fields | _author(item) | branches | {"labels": labels}


def _detail(item: Json) -> Json:
    assignees = [user["login"] for user in item.get("assignees") or ()]
    more = _pick(item, "body", "merged", "mergeable", "additions", "deletions", "changed_files")
    return _summary(item) | more | {"assignees": assignees}


def _comment(item: Json) -> Json:
    return _pick(item, "id", "body", "path", "line", "original_line", "created_at", "html_url") | _author(
        item
    )


def _changed_file(item: Json) -> Json:
    file = _pick(item, "filename", "previous_filename", "status", "additions", "deletions", "patch")
    return _noted(file, gaps.in_diff(file))


_FOUND: dict[str, Callable[[Json], Json]] = {
    "issues": _summary,
    "pull_requests": _summary,
    "code": lambda item: _pick(item, "path", "html_url") | {"repo": item["repository"]["full_name"]},
    "repositories": lambda item: _pick(
        item, "full_name", "description", "language", "stargazers_count", "html_url"
    ),
}


async def _search(call: Caller, inputs: Json) -> Json:
    kind, words = inputs["kind"], inputs["query"]
    # Issues and pull requests share an endpoint, which refuses some tokens unless the query picks one.
    qualifier = {"issues": "is:issue", "pull_requests": "is:pull-request"}.get(kind)
    path, words = ("/search/issues", f"{words} {qualifier}") if qualifier else (f"/search/{kind}", words)
    found = await _pages(call, inputs, path, {"q": words}, _FOUND[kind])
    return _noted(found, gaps.in_search(found))


async def _read_file(call: Caller, inputs: Json) -> Json:
    path, query = f"{_repo(inputs)}/contents/{quote(inputs['path'].strip('/'))}", _pick(inputs, "ref")
    reply = await _request(call, "GET", path, query=query)
    body = reply.json()
    if isinstance(body, list):
        entries = [_pick(entry, "path", "type", "size") for entry in body]
        return _noted({"type": "dir"}, gaps.in_folder(entries)) | {"entries": entries}
    result = _pick(body, "type", "path", "sha", "size", "html_url", "target", "submodule_git_url")
    if body.get("encoding") == "base64":
        content = reply._scrubber.data(base64.b64decode(body["content"]))
    elif body.get("encoding") == "none":  # Over 1 MB, which only comes raw.
        content = (await _request(call, "GET", path, query=query, raw=True)).content
    else:
        return result
    if b"\0" in content:
        return result | {
            "stored": await keep(call.ctx.storage, content, mimetypes.guess_type(path)[0] or BINARY)
        }
    result = _noted(result, gaps.in_file(content))
    text, start = content.decode("utf-8-sig", "replace"), int(inputs.get("offset", 0))
    end = start + FILE_CHARACTERS
    return result | {"text": text[start:end]} | ({"next_offset": end} if end < len(text) else {})


async def _list_issues(call: Caller, inputs: Json) -> Json:
    query = _pick(inputs, "state") | ({"labels": ",".join(inputs["labels"])} if inputs.get("labels") else {})
    # GitHub lists pull requests among the issues.
    return await _pages(
        call, inputs, f"{_repo(inputs)}/issues", query, lambda i: None if "pull_request" in i else _summary(i)
    )


async def _list_pulls(call: Caller, inputs: Json) -> Json:
    return await _pages(call, inputs, f"{_repo(inputs)}/pulls", _pick(inputs, "state", "base"), _summary)


async def _read_issue(call: Caller, inputs: Json) -> Json:
    path = f"{_repo(inputs)}/issues/{int(inputs['number'])}"
    issue = _detail((await _request(call, "GET", path)).json())
    return issue | {"comments": await _pages(call, inputs, f"{path}/comments", {}, _comment)}


async def _read_pull(call: Caller, inputs: Json) -> Json:
    repo, number, part = _repo(inputs), int(inputs["number"]), inputs.get("part", "files")
    path, shape = {
        "files": (f"{repo}/pulls/{number}/files", _changed_file),
        "comments": (f"{repo}/issues/{number}/comments", _comment),
        "review_comments": (f"{repo}/pulls/{number}/comments", _comment),
    }[part]
    pull = _detail((await _request(call, "GET", f"{repo}/pulls/{number}")).json())
    listed = await _pages(call, inputs, path, {}, shape)
    return pull | {part: _noted(listed, gaps.in_pull(pull) if part == "files" else None)}


async def _create(call: Caller, path: str, fields: Json) -> Json:
    reply = await _request(call, "POST", path, json=fields)
    try:
        return _pick(reply.json(), "id", "number", "html_url")
    except (ValueError, AttributeError):  # It was created, so a garbled reply must not read as a failure.
        return {"status": reply.status}


async def _open_issue(call: Caller, inputs: Json) -> Json:
    return await _create(call, f"{_repo(inputs)}/issues", _pick(inputs, "title", "body", "labels"))


async def _open_pull(call: Caller, inputs: Json) -> Json:
    return await _create(
        call, f"{_repo(inputs)}/pulls", _pick(inputs, "title", "head", "base", "body", "draft")
    )


async def _add_comment(call: Caller, inputs: Json) -> Json:
    return await _create(
        call, f"{_repo(inputs)}/issues/{int(inputs['number'])}/comments", _pick(inputs, "body")
    )


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


def _one_of(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


_REPO = {"repo": {**_text("As owner/name."), "pattern": r"^[A-Za-z0-9_-]+/[A-Za-z0-9_.-]+$"}}
_NUMBERED = {**_REPO, "number": {"type": "integer", "minimum": 1}}
_PAGED = {
    "limit": {
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_LIMIT,
        "description": f"{DEFAULT_LIMIT} if left out.",
    },
    "cursor": _text("The next_cursor of an earlier result, to go on from there."),
}
_STATE = {"state": _one_of("open", "closed", "all")}
_LABELS = {"labels": {"type": "array", "items": {"type": "string"}}}
_POST = {**_REPO, "title": {"type": "string", "minLength": 1}, "body": _text("Markdown.")}

OPERATIONS = [
    Operation(
        "search",
        "Search GitHub.",
        {
            "kind": _one_of(*_FOUND),
            "query": _text("Words and qualifiers, such as repo:owner/name."),
            **_PAGED,
        },
        ("kind", "query"),
        _search,
    ),
    Operation(
        "read_file",
        "Read a file of a GitHub repository, or list a folder. A binary file goes to the user's storage.",
        {
            **_REPO,
            "path": _text("'' for the top folder."),
            "ref": _text("A branch, tag or commit."),
            "offset": {
                "type": "integer",
                "minimum": 0,
                "description": "The next_offset of an earlier result.",
            },
        },
        ("repo", "path"),
        _read_file,
    ),
    Operation(
        "list_issues",
        "List a GitHub repository's issues, newest first. Open ones unless state is given.",
        {**_REPO, **_STATE, **_LABELS, **_PAGED},
        ("repo",),
        _list_issues,
    ),
    Operation(
        "read_issue",
        "Read a GitHub issue and its comments.",
        {**_NUMBERED, **_PAGED},
        ("repo", "number"),
        _read_issue,
    ),
    Operation(
        "list_pull_requests",
        "List a GitHub repository's pull requests, newest first. Open ones unless state is given.",
        {**_REPO, **_STATE, "base": _text("Only those into this branch."), **_PAGED},
        ("repo",),
        _list_pulls,
    ),
    Operation(
        "read_pull_request",
        "Read a GitHub pull request, with its changed files or another part.",
        {**_NUMBERED, "part": _one_of("files", "comments", "review_comments"), **_PAGED},
        ("repo", "number"),
        _read_pull,
    ),
    Operation(
        "open_issue", "Open a GitHub issue.", {**_POST, **_LABELS}, ("repo", "title"), _open_issue, _PUBLISHES
    ),
    Operation(
        "open_pull_request",
        "Open a GitHub pull request.",
        {
            **_POST,
            "head": _text("The branch with the changes; owner:branch for a fork."),
            "base": _text("The branch to merge into."),
            "draft": {"type": "boolean"},
        },
        ("repo", "title", "head", "base"),
        _open_pull,
        _PUBLISHES,
    ),
    Operation(
        "comment",
        "Comment on a GitHub issue or pull request.",
        {**_NUMBERED, "body": _text("Markdown.")},
        ("repo", "number", "body"),
        _add_comment,
        _PUBLISHES,
    ),
]

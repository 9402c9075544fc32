"""The pages on which people decide: the queue, one action, and several together."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import Response

from handrail._web.asking import has_signed
from handrail._web.hiding import Hider
from handrail._web.inbox import timeline
from handrail._web.inbox.cards import Card, Cards
from handrail._web.inbox.deciding import RECORDED_AS, Decider, NotRecorded, reason_in
from handrail._web.inbox.requests import QUEUE_KEYS, Place, form_of, person_of
from handrail._web.inbox.site import page
from handrail._web.inbox.verdicts import WAITING, verdicts_of
from handrail._web.inbox.waiting import EVERYTHING, Waiting
from handrail._web.render import redirect
from handrail._web.text import inputs_of
from handrail_action_kernel import Action, Ledger, Query

PAGE_CARDS = 10
MAX_TOGETHER = 100


class QueuePages:
    def __init__(self, ledger: Ledger, waiting: Waiting, cards: Cards, decider: Decider) -> None:
        self._ledger, self._waiting, self._cards, self._decider = ledger, waiting, cards, decider

    async def queue(self, request: Request) -> Response:
        place, person = Place.of(request.query_params, QUEUE_KEYS), person_of(request)
        query, cursor = _query(place), place.cursor("after")
        await self._waiting.catch_up()
        actions, after = await self._waiting.page(query, cursor, PAGE_CARDS, self._keep(request, place))
        decided = await self._named(request, "decided")
        # The action that was just decided keeps its place, so that no other slides under the finger.
        if decided and decided[0].id not in [action.id for action in actions]:
            actions = sorted([*actions, decided[0]], key=lambda action: action.created_at)
        cards = await self._cards.of(person, actions)
        edit = await self._ledger.latest(decided[0].id) if decided else None
        together = await self._named(request, "together")
        events = RECORDED_AS.get(request.query_params.get("as", ""), ())
        recorded = {
            action.id
            for action in together
            if any(each.by == person.name and each.event in events for each in verdicts_of(action))
        }
        return page(
            request,
            "queue",
            place=place,
            cards=sorted(cards, key=lambda card: not card.is_mine),
            counts=await self._waiting.counts(query),
            after=after,
            before=await self._waiting.before(query, cursor, PAGE_CARDS) if cursor else None,
            decided=decided[0].id if decided else None,
            edit=edit and (await Hider(self._ledger.store).shown([edit]))[0],
            recorded=[action for action in together if action.id in recorded],
            signed={action.id for action in together if await has_signed(self._ledger, action, person.name)},
            not_recorded=[action for action in together if action.id not in recorded],
            decision=request.query_params.get("as"),
            over=[action for action in await self._named(request, "shown") if action.phase not in WAITING],
            most=MAX_TOGETHER,
        )

    async def action(self, request: Request) -> Response:
        return await self._action_page(request, request.query_params)

    async def decide(self, request: Request) -> Response:
        form = await form_of(request)
        if "resume" in form:
            return await self._action_page(request, form, typed=form)
        action = await self._ledger.get(request.path_params["id"])
        place = Place.in_queue(form.get("back", ""))
        try:
            await self._decider.decide(person_of(request), action, form)
        except NotRecorded as refusal:
            return await self._action_page(request, form, typed=form, refusal=refusal)
        return redirect(request, f"/{place.link(decided=action.id)}#card-{action.id}")

    async def review(self, request: Request) -> Response:
        """Show the selected actions, or all that a filter finds, before they are decided together."""
        place = Place.in_queue(request.query_params.get("back", ""))
        if "all" in request.query_params:
            keep = self._keep(request, replace(place, values={"mine": "1"}))
            actions, rest = await self._waiting.page(_query(place), None, MAX_TOGETHER, keep)
        else:
            ids = list(dict.fromkeys(request.query_params.getlist("id")))
            actions, rest = await self._get(ids), "".join(ids[MAX_TOGETHER:])
        return await self._review_page(request, place, actions, {}, has_more=bool(rest))

    async def decide_together(self, request: Request) -> Response:
        form = await form_of(request)
        place, decision = Place.in_queue(form.get("back", "")), form.get("decision")
        asked = dict(item.partition(":")[::2] for item in form.get("covers", "").split())
        actions = await self._get(list(asked))
        if "resume" in form:
            return await self._review_page(request, place, actions, form)
        try:
            reason = reason_in(form) or ""
            if decision not in ("approve", "deny") or len(asked) > MAX_TOGETHER:
                raise NotRecorded(422, f"Choose approve or deny, for at most {MAX_TOGETHER} actions.")
        except NotRecorded as refusal:
            return await self._review_page(request, place, actions, form, refusal=refusal)
        for action in actions:
            one = {"decision": decision, "reason": reason, "asked": asked[action.id]}
            try:
                await self._decider.decide(person_of(request), action, one)
            except NotRecorded:
                continue  # The next page reads from the ledger which were, and says why the rest were not.
        ids = ",".join(action.id for action in actions)
        return redirect(request, "/" + place.link(together=ids, **{"as": decision}) + "#together")

    async def _action_page(
        self,
        request: Request,
        given: Mapping[str, str],
        typed: Mapping[str, str] | None = None,
        refusal: NotRecorded | None = None,
    ) -> Response:
        action = await self._ledger.get(request.path_params["id"])
        [card] = await self._cards.of(person_of(request), [action])
        return page(
            request,
            "action",
            refusal.status if refusal else 200,
            card=card,
            lines=timeline.action_lines(card.action, await self._ledger.history(action.id)),
            place=Place.in_queue(given.get("back", "")),
            problem=str(refusal or ""),
            typed=typed or {},
        )

    async def _review_page(
        self,
        request: Request,
        place: Place,
        actions: list[Action],
        typed: Mapping[str, str],
        *,
        has_more: bool = False,
        refusal: NotRecorded | None = None,
    ) -> Response:
        cards = [(card, _why_apart(card)) for card in await self._cards.of(person_of(request), actions)]
        return page(
            request,
            "review",
            refusal.status if refusal else 200,
            covered=[card for card, why in cards if not why],
            left_out=[(card.action, why) for card, why in cards if why],
            has_more=has_more,
            most=MAX_TOGETHER,
            place=place,
            problem=str(refusal or ""),
            typed=typed,
        )

    def _keep(self, request: Request, place: Place) -> Callable[[Action], Awaitable[bool]]:
        person = person_of(request)

        async def is_wanted(action: Action) -> bool:
            if not place.get("mine"):
                return True
            if self._ledger.why_not(action, person.name, person.groups):
                return False
            return not await has_signed(self._ledger, action, person.name)

        return is_wanted

    async def _named(self, request: Request, key: str) -> list[Action]:
        actions = await self._get(request.query_params.get(key, "").split(","))
        return await Hider(self._ledger.store).shown(actions)

    async def _get(self, ids: list[str]) -> list[Action]:
        plausible = [id for id in ids[:MAX_TOGETHER] if id.isalnum() and len(id) <= 100]
        return await self._ledger.get_many(plausible) if plausible else []


def _query(place: Place) -> Query:
    return replace(
        EVERYTHING,
        user_id=place.get("user") or ...,
        tool=place.get("tool"),
        rule=place.get("rule"),
        agent=place.get("agent"),
        text=place.get("q") or "",
    )


def _why_apart(card: Card) -> str | None:
    """Return why an action cannot be decided together with others."""
    if not card.waits:
        return f"It no longer waits. {card.action.reason}"
    if card.action.phase == "unknown":
        return "Its outcome is unknown, and is settled on its own."
    if not card.may_approve:
        return card.void or ("You have signed it." if card.has_signed else "You may not approve it.")
    if not inputs_of(card.action, brief=True)[1]:
        return "Its inputs are too long to show here."
    return None

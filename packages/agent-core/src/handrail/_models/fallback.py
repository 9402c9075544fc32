"""A model that stands for several, which are tried in turn."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from handrail._base.errors import ConfigurationError, ContextOverflowError, ProviderError
from handrail._base.messages import Message, Model, ModelRequest, Reply
from handrail._connectors.connector import Connector
from handrail._models.prices import attributed, with_discarded
from handrail._models.retries import Retelling
from handrail._tracing import exchanges as traces

log = logging.getLogger("handrail.models")

Choice = Model | str | tuple[str | Connector, str | None] | tuple[str | Connector, str, Mapping[str, Any]]


class Fallback:
    """Several models for one agent. Each step goes to the first, and to the next if its provider fails.

    Each is a model's name at the agent's connector, ``(connector, name)``, ``(connector, name, settings)``,
    or a model object. Only the failed model call is made again, never a tool call.
    """

    def __init__(self, *models: Choice | Fallback) -> None:
        self.choices: tuple[Choice, ...] = ()
        for each in models:
            is_pair = isinstance(each, tuple) and len(each) in (2, 3) and isinstance(each[0], str | Connector)
            if not (is_pair or isinstance(each, str | Fallback) or hasattr(each, "complete")):
                raise ConfigurationError(
                    "Fallback takes models' names, pairs such as ('openai', 'gpt-5'), or model objects, "
                    f"not {type(each).__name__}."
                )
            self.choices += each.choices if isinstance(each, Fallback) else (each,)
        if not self.choices:
            raise ConfigurationError("Fallback needs at least one model.")


class FallbackModel:
    """A ``Fallback`` whose models have been opened. It goes by the first one's name."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._models = models
        self.vendor = models[0].vendor
        self.name = models[0].name
        self.is_scripted = all(getattr(model, "is_scripted", False) for model in models)

    @property
    def context_window(self) -> int | None:
        return self._models[0].context_window

    def accepts_rewrite(self, messages: Sequence[Message]) -> bool:
        return all(model.accepts_rewrite(messages) for model in self._models)

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None] | None = None) -> Reply:
        listener = Retelling(on_text) if on_text else None
        errors: list[ProviderError] = []
        for model in self._models:
            traces.note_model(model)
            try:
                reply = await model.complete(request, listener)
            except ProviderError as error:
                if isinstance(error, ContextOverflowError) and not errors:
                    raise  # The provider is well. Once the history is compacted, it will answer.
                log.warning("The model %s failed: %s", model.name, error)
                errors.append(error)
                if listener:
                    listener.start_again()
            else:
                return with_discarded(attributed(reply, model), request.run_id)
        raise self._joined(errors)

    def _joined(self, errors: list[ProviderError]) -> ProviderError:
        """One error for all. A passing outage of the first model is no reason to leave content out."""
        said = " ".join(f"[{model.name}] {error}" for model, error in zip(self._models, errors, strict=True))
        overflowed = any(isinstance(error, ContextOverflowError) for error in errors)
        kind = ContextOverflowError if overflowed else ProviderError
        joined = kind(f"Every model failed. {said}", status=errors[-1].status)
        joined.blames = errors[0].blames
        return joined

    async def aclose(self) -> None:
        for model in self._models:
            await model.aclose()

"""Plumbing that agent-core shares with the kernel. It is not for users, and may change in any release."""

from ._actions.secrets import redact as redact
from ._base.blocking import block_on as block_on
from ._base.blocking import submit_to_loop as submit_to_loop
from ._base.printable import printable as printable
from ._base.threads import invoke as invoke
from ._cli import GATE_COMMANDS as GATE_COMMANDS
from ._cli import approve as approve
from ._cli import pending as pending
from ._cli.prune import PruneCommand as PruneCommand
from ._cli.shell import CommandShell as CommandShell
from ._gate.votes import times_asked as times_asked
from ._ledger.prune import Pruning as Pruning
from ._ledger.repeats import REPEAT_RULE as REPEAT_RULE
from ._ledger.streams import digest_of_call as digest_of_call
from ._store.export import SECRET_TAG as SECRET_TAG
from ._tools.annotations import for_pydantic as for_pydantic
from .adapters._foreign import from_langchain as from_langchain
from .adapters._foreign import from_openai_agents as from_openai_agents
from .adapters._foreign import from_pydantic_ai as from_pydantic_ai

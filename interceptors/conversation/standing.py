"""The answer to a ;; command about a conversation's window."""

from interceptors.conversation.commands import NO_TIERS, Command, Verb
from interceptors.conversation.conversation import Conversation
from interceptors.conversation.fitting import Fitter
from interceptors.outputs.tally import Tally


def obey(command: Command, conversation: Conversation, tally: Tally) -> str:
    tiers, fitter = conversation.tiers, conversation.fitter
    if tiers is None and command.verb is not Verb.TIER:
        return NO_TIERS
    place = tiers.obey(command, conversation.id, tally) if tiers else NO_TIERS
    said = [place, *_fullness(fitter), _ageing(fitter) if tiers is None or tiers.is_at_the_top else ""]
    return " ".join(filter(None, said))


def _fullness(fitter: Fitter) -> list[str]:
    window, tokens = fitter.window, fitter.counted.prompt_tokens if fitter.counted else 0
    said = [f"Its window is {window:,} tokens."] if window else []
    if tokens:
        said.append(
            f"The last prompt had {tokens:,} tokens" + (f" ({tokens / window:.0%})." if window else ".")
        )
    return said


def _ageing(fitter: Fitter) -> str:
    if obstacle := fitter.obstacle:
        return f"Old results are not aged: {obstacle}."
    when = f"At {fitter.policy.ageing.at:.0%}" if fitter.window else "When the window is full,"
    return f"{when} old results become stubs."

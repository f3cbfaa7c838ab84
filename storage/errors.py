"""The ways in which storage fails. Each message can be shown to a user or a model as it is."""


class StoreError(Exception):
    """An artifact could not be written or opened."""


class LedgerError(Exception):
    """The ledger could not be read or written."""


class NewerLedgerError(LedgerError):
    """A later release wrote the ledger, so writing to it could damage it."""


class RejectedStatementError(LedgerError):
    """The ledger works, but refuses a value, and would again."""


class ArtifactError(Exception):
    """An artifact, or the part of it that was asked for, can't be served."""

    code: str


class MalformedIdError(ArtifactError):
    code = "malformed_artifact_id"


class UnknownArtifactError(ArtifactError):
    code = "artifact_not_found"


class PrunedArtifactError(ArtifactError):
    code = "artifact_pruned"


class CorruptArtifactError(ArtifactError):
    code = "artifact_corrupt"


class PastTheEndError(ArtifactError):
    code = "range_past_the_end"


class PatternError(ArtifactError):
    code = "bad_pattern"

"""The `[backup]` section."""

import attrs

from parleymq.swiftlets.kernel.settings import setting


@attrs.frozen(kw_only=True)
class BackupSettings:
    folder: str = setting("", "A folder for scheduled backups. It turns them on.")
    every_seconds: int = setting(86_400, "The time from one backup to the next.", least=1)
    keep: int = setting(7, "How many backups stay in that folder.", least=1)

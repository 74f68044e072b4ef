"""The `[ha]` section."""

import attrs

from parleymq.swiftlets.kernel.settings import setting


@attrs.frozen(kw_only=True)
class HaSettings:
    group: str = setting("", "The HA group to be an instance of.", pattern=r"[\w.-]{0,64}")
    etcd: str = setting("", "etcd's URLs, separated by commas.", flag="etcd")
    secret_file: str = setting(
        "", "A file with the group's secret, closed to other users. Needed beyond loopback."
    )
    advertise: str = setting("", "HOST:PORT at which the other instances reach this one.")
    min_copies: int = setting(
        2, "How many instances must have a message before it is confirmed.", least=1, most=16
    )
    lease_seconds: int = setting(
        3, "How long after an active has hung or vanished another takes over.", least=2, most=600
    )
    timeout_ms: int = setting(
        2000, "How long confirms wait for a silent standby before it leaves the set.", least=500
    )
    tls_ca: str = setting("", "A PEM file of authorities for the other instances' certificates.")
    etcd_ca: str = setting("", "A PEM file of authorities for etcd's certificate.")
    etcd_certificate: str = setting("", "A PEM file with a client certificate for etcd.")
    etcd_key: str = setting("", "A PEM file with its key, if that file lacks it.")
    etcd_user: str = setting("", "The user to log in to etcd as, if it has accounts.")
    etcd_password_file: str = setting("", "A file with that password, closed to other users.")
    kubernetes: bool = setting(False, "Elect through the Kubernetes API, in place of etcd.")
    kubernetes_url: str = setting("", "The API server's URL, if not that of the pod's own cluster.")
    kubernetes_account: str = setting(
        "/var/run/secrets/kubernetes.io/serviceaccount",
        "The folder with the service account's token, namespace and ca.crt.",
    )
    kubernetes_pod: str = setting(
        "", "This instance's pod, which has the label parleymq/active=GROUP while it is active."
    )
    force: str = setting(
        "", "This instance's id: make it active though it is not in sync. Messages may be lost."
    )

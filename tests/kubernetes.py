"""Real parts of Kubernetes, on a host made of namespaces."""

import json
import subprocess

from harness import PATIENCE, ROOT, wait_until
from machine import tool
from namespaces import TOOLS

PORT = 6443


class ApiServer:
    """With its etcd. Nothing runs the pods."""

    def __init__(self, host):
        self.host = host
        home = host.home
        (home / "tokens.csv").write_text("secret,admin,1,system:masters\n")
        host.shell('openssl genrsa -out "$1" 2048', home / "accounts.key")
        self.ca = home / "certificates/apiserver.crt"
        self.spawn("etcd", f"--data-dir={home / 'etcd'}")
        self.spawn(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={host.address}",
            f"--secure-port={PORT}",
            f"--cert-dir={self.ca.parent}",
            f"--token-auth-file={home / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={home / 'accounts.key'}",
            f"--service-account-signing-key-file={home / 'accounts.key'}",
        )
        place = {"server": f"https://{host.address}:{PORT}", "certificate-authority": str(self.ca)}
        config = {
            "clusters": [{"name": "test", "cluster": place}],
            "users": [{"name": "admin", "user": {"token": "secret"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.config = home / "kubeconfig"
        self.config.write_text(json.dumps(config))
        self.config.chmod(0o600)
        wait_until(
            lambda: self.run("kubectl", "get", "--raw=/readyz").returncode == 0, "it is ready", 120
        )

    def spawn(self, program, *flags):
        with (self.host.home / f"{program}.log").open("w") as log:
            self.host.spawn(
                tool(program), *flags, env={"PATH": TOOLS["PATH"]}, stdout=log, stderr=log
            )

    def run(self, program, *arguments, **options):
        return subprocess.run(
            [*self.host.prefix, f"--wd={ROOT}", tool(program), *map(str, arguments)],
            env=self.host.env | {"KUBECONFIG": str(self.config)},
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
            **options,
        )

    def quietly(self, program, *arguments, **options):
        """Its output. It must succeed, and warn of nothing."""
        result = self.run(program, *arguments, **options)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def get(self, *arguments):
        return json.loads(self.quietly("kubectl", "get", *arguments, "-o", "json"))

    def make_namespace(self, name):
        """It admits only pods of the restricted level, and warns of templates for others."""
        self.quietly("kubectl", "create", "namespace", name)
        labels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        self.quietly("kubectl", "label", "namespace", name, *labels)

import os
import plistlib
import subprocess

import yaml

from dashboards import generate
from tests.support.proxy import ROOT, TOOLWEIR


def test_the_dashboards_are_as_generated():
    assert {path.name: path.read_text() for path in generate.FOLDER.glob("*.json")} == generate.files()


def test_the_compose_stacks_keys_are_made_once_and_fit_its_policy(tmp_path):
    compose = ROOT / "deploy/compose"
    for name in ("callers", "prometheus", "grafana", "postgres", "s3"):
        (tmp_path / name).mkdir()

    def keys():
        subprocess.run(["sh", compose / "scripts/make-keys.sh", tmp_path], check=True)
        return {path.read_text() for path in tmp_path.glob("*/*")}

    first = keys()
    assert [len(key) for key in first] == [48] * 6
    assert keys() == first
    check = [*TOOLWEIR, "policy", "check", "--strict", compose / "policy/policy.yaml"]
    variables = os.environ | {"MODEL_URL": "http://host.docker.internal:8080/v1"}
    subprocess.run(
        ["sh", compose / "scripts/with-keys.sh", tmp_path, *check], env=variables, cwd=ROOT, check=True
    )


def test_the_kubernetes_policy_is_valid(tmp_path):
    config, *_ = yaml.safe_load_all((ROOT / "deploy/kubernetes/toolweir.yaml").read_text())
    (policy := tmp_path / "policy.yaml").write_text(config["data"]["policy.yaml"])
    secret = {
        "MODEL_URL": "https://model/v1",
        "LEDGER_URL": "postgresql://db/weir",
        "ARTIFACTS_URL": "s3://weir",
    }
    secret |= {"AGENT_KEY": "a" * 48, "OPERATOR_KEY": "b" * 48}
    subprocess.run(
        [*TOOLWEIR, "policy", "check", "--strict", policy], env=os.environ | secret, cwd=ROOT, check=True
    )


def test_the_containers_have_a_temporary_folder_to_write_in():
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    assert {tuple(each["tmpfs"]) for each in services.values() if each.get("read_only")} == {("/tmp",)}
    _, deployment, *_ = yaml.safe_load_all((ROOT / "deploy/kubernetes/toolweir.yaml").read_text())
    pod = deployment["spec"]["template"]["spec"]
    [mount] = [each for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == "/tmp"]
    assert ["emptyDir" in each for each in pod["volumes"] if each["name"] == mount["name"]] == [True]


def test_the_launchd_agent_starts_toolweir_with_its_variables(tmp_path):
    agent = plistlib.loads((ROOT / "deploy/launchd/toolweir.plist").read_bytes())
    for folder in (".config/toolweir", ".local/bin", "Library/Logs"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / ".config/toolweir/environment").write_text("TOOLWEIR_UPSTREAM=nonsense\n")
    (tmp_path / ".local/bin/toolweir").write_text(f'#!/bin/sh\nexec "{TOOLWEIR[0]}" -m proxy "$@"\n')
    (tmp_path / ".local/bin/toolweir").chmod(0o755)
    subprocess.run(agent["ProgramArguments"], env={"HOME": str(tmp_path)}, cwd=ROOT, check=False)
    assert "expected a URL" in (tmp_path / "Library/Logs/toolweir.log").read_text()

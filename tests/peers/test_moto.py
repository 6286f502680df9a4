"""moto verifies our SigV4. It has no model, so a signature that passes draws an empty reply."""

import json
import sys
from collections.abc import Iterator

import boto3
import pytest
from agent import Agent
from processes import serving

REGION = "eu-west-1"


@pytest.fixture(scope="module")
def variables() -> Iterator[dict[str, str]]:
    # The three calls that make a user go unchecked.
    with serving([sys.executable, "-m", "moto.server"], "/moto-api/", INITIAL_NO_AUTH_ACTION_COUNT="3") as url:
        iam = boto3.client("iam", REGION, endpoint_url=url, aws_access_key_id="none", aws_secret_access_key="none")
        policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
        iam.create_user(UserName="evals")
        iam.put_user_policy(UserName="evals", PolicyName="all", PolicyDocument=json.dumps(policy))
        key = iam.create_access_key(UserName="evals")["AccessKey"]
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": key["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": key["SecretAccessKey"],
        }


def outcome(variables: dict[str, str]) -> str:
    model = "eu.anthropic.claude-haiku-4-5-20251001-v1:0"
    return Agent("anthropic", model, variables, {"auth_mode": "bedrock"}).run().error or ""


def test_the_signature_passes(variables: dict[str, str]) -> None:
    assert "HTTP 200 held no text" in outcome(variables)


def test_one_by_another_secret_does_not(variables: dict[str, str]) -> None:
    refusal = outcome(variables | {"AWS_SECRET_ACCESS_KEY": "another-secret"})
    assert "HTTP 403" in refusal and "SignatureDoesNotMatch" in refusal

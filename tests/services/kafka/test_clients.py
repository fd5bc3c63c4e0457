import pytest

from support.deployment import config_with
from tensortide.errors import TensortideError
from tensortide_services.kafka.clients import new_admin, new_consumer, new_producer


@pytest.mark.parametrize(
    "create", [new_admin, lambda c: new_producer(c, {}), lambda c: new_consumer(c, "group")]
)
def test_security_settings_reach_every_client(create, mock_kafka, tmp_path):
    secured = {
        "bootstrap.servers": mock_kafka.servers,
        "security.protocol": "sasl_ssl",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": "reader",
        "sasl.password": "hunter2",
        "ssl.ca.location": str(tmp_path / "absent.pem"),
    }
    with pytest.raises(TensortideError, match=r"ssl\.ca\.location") as failure:
        create(config_with(kafka=secured))
    assert "hunter2" not in str(failure.value)

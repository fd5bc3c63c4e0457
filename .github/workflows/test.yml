name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        python: ["3.11", "3.15"]
    container: python:${{ matrix.python }}
    steps:
      - uses: actions/checkout@v5
      - run: .ci/run
      - run: git config --global safe.directory "$PWD" && scripts/check-packaging python3

  compose:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - name: Run the services' tests against Apache Kafka
        run: docker compose run --build --rm tests
      - run: docker build -f docker/Dockerfile -t tensortide . && scripts/check-image docker tensortide
      - name: Stream the flights through the stack
        run: |
          docker compose up --wait
          docker compose run --rm demo
          timeout 600 sh -c 'until docker compose exec -T aggregator tensortide query status \
            --config /etc/tensortide/config.toml --json | jq -e ".events == 328518"; do sleep 5; done'
          curl --fail http://127.0.0.1:3000/api/dashboards/uid/tensortide-model
      - if: failure()
        run: docker compose logs --tail 200

apiVersion: 1
providers:
  - name: tensortide
    type: file
    options:
      path: /etc/tensortide/dashboards

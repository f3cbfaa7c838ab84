apiVersion: 1
providers:
  - name: toolweir
    type: file
    folder: Toolweir
    options: {path: /dashboards}

apiVersion: v1
kind: Service
metadata:
  name: tidegate
spec:
  ports:
    - { name: main, port: 8080, targetPort: main }

apiVersion: batch/v1
kind: Job
metadata:
  name: fix-the-tests
spec:
  completions: 10 # ten attempts, each on its own copy of one checkout
  parallelism: 10
  completionMode: Indexed
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: registry.example.com/agent # yours: it has paddock, git and opencode
          workingDir: /checkout
          command:
            - paddock
            - --throwaway
            - --patch=/results/$(ATTEMPT).patch
            - --report=/results/$(ATTEMPT).json
            - --max-duration=20m
            - --max-memory=3G
            - opencode
            - run
            - --auto
            - fix the tests
          env:
            - {name: HOME, value: /home/agent}
            - name: ATTEMPT
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
            - name: ANTHROPIC_API_KEY
              valueFrom:
                secretKeyRef: {name: model, key: api-key}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: work, mountPath: /checkout, subPath: checkout, readOnly: true}
            - {name: work, mountPath: /results, subPath: results}
            - {name: home, mountPath: /home/agent}
      volumes:
        - {name: work, persistentVolumeClaim: {claimName: work}}
        - {name: home, emptyDir: {}}

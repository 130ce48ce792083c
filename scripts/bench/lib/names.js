// The contenders, as tables, charts and JSON name them.
export const OURS = 'mountwarden';
export const FLOOR = 'bare syscalls (C)';
export const MOBY = 'moby/sys (Go)';
export const KUBERNETES = 'Kubernetes (Go)';
export const EXEC = 'exec (Node)';

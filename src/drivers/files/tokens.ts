/** Service account tokens, which come from the embedder and are kept until they near their end. */
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../base/errors.js';
import { VolumeError } from '../../base/volume-error.js';
import type { VolumeSetup } from '../../core/volume/setup.js';
import type { ServiceAccountTokenProjection } from '../kubernetes/objects.js';

export interface TokenSubject {
  pod: { name: string; namespace: string; uid: string };
  serviceAccountName: string;
}

export interface TokenRequest extends TokenSubject {
  /** Empty for the issuer's own. */
  audience: string;
  expirationSeconds: number;
  signal: AbortSignal;
}

export interface Token {
  token: string;
  /** `expirationSeconds` from now by default. */
  expiresAt?: Date | undefined;
}

export type TokenProvider = (request: TokenRequest) => Promise<Token | string> | Token | string;

export interface WantedToken {
  provider: TokenProvider;
  subject: TokenSubject;
  projection: ServiceAccountTokenProjection;
}

export interface HeldToken {
  token: string;
  renewAt: number;
  expiresAt: number;
  /** Why its renewal is overdue. */
  stale?: { reason: string; message: string };
}

// As the kubelet renews them.
const RENEW_AFTER_SHARE = 0.8;
const RENEW_WITHIN_MS = 24 * 60 * 60 * 1000;

const MIN_RENEWAL_MS = 100;
const RETRY_MS = 10_000;
const ANSWER_MS = 30_000;

/** A provider may ignore its signal, and that must not hold up a retry or a teardown. */
async function awaitAnswer<Answer>(answer: Promise<Answer> | Answer, signal: AbortSignal) {
  const answered = new AbortController();
  const deadline = sleep(ANSWER_MS, undefined, {
    signal: AbortSignal.any([signal, answered.signal]),
    ref: false,
  }).then(() => Promise.reject(new Error(`the provider gave no answer in ${ANSWER_MS / 1000} s`)));
  return Promise.race([answer, deadline]).finally(() => answered.abort());
}

async function request(
  { provider, subject: { pod, serviceAccountName }, projection }: WantedToken,
  signal: AbortSignal,
): Promise<HeldToken> {
  const { audience, expirationSeconds } = projection;
  const pending = provider({
    pod: { ...pod },
    serviceAccountName,
    audience,
    expirationSeconds,
    signal,
  });
  const answer = await awaitAnswer(pending, signal);
  const given = typeof answer === 'string' ? { token: answer } : answer;
  if (typeof given?.token !== 'string') throw new Error('the provider gave no token');
  const now = Date.now();
  const expiresAt = new Date(given.expiresAt ?? now + expirationSeconds * 1000).getTime();
  if (!(expiresAt > now)) throw new Error("the token's expiresAt is not in the future");
  const renewInMs = Math.min((expiresAt - now) * RENEW_AFTER_SHARE, RENEW_WITHIN_MS);
  return { token: given.token, expiresAt, renewAt: now + Math.max(renewInMs, MIN_RENEWAL_MS) };
}

/** Gives `held` until it is due. After that it still serves, while renewal fails, until it expires. */
export async function freshToken(
  wanted: WantedToken,
  setup: VolumeSetup,
  held: HeldToken | undefined,
): Promise<HeldToken> {
  if (held && Date.now() < held.renewAt) return held;
  setup.yieldSlot();
  try {
    return await request(wanted, setup.signal);
  } catch (error) {
    setup.signal.throwIfAborted();
    const message = `no token for ${wanted.subject.serviceAccountName}: ${messageOf(error)}`;
    const now = Date.now();
    if (!held || now >= held.expiresAt) throw new VolumeError('TokenUnavailable', message);
    setup.notify({ type: 'Warning', reason: 'TokenUnavailable', message });
    const retryInMs = Math.max(Math.min((held.expiresAt - now) / 2, RETRY_MS), MIN_RENEWAL_MS);
    return { ...held, renewAt: now + retryInMs, stale: { reason: 'TokenUnavailable', message } };
  }
}

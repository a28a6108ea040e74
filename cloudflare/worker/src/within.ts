/** Settles as `work` does, or rejects with "<what> took over n s". */
export async function within<T>(ms: number, what: string, work: Promise<T>): Promise<T> {
  const late = Promise.withResolvers<never>();
  const timer = setTimeout(() => {
    late.reject(new Error(`${what} took over ${ms / 1000} s`));
  }, ms);
  try {
    return await Promise.race([work, late.promise]);
  } finally {
    clearTimeout(timer);
  }
}

/** A rejection handler for work whose failure changes nothing. */
export function ignore(): undefined {
  return undefined;
}

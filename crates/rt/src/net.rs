//! Sockets and descriptors that tasks can wait on.

use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use async_std::net::ToSocketAddrs;
use futures_lite::{AsyncRead, AsyncWrite};

/// Looks up a host's addresses, off the async threads.
pub async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    crate::start();
    Ok((host, port).to_socket_addrs().await?.collect())
}

/// A listening socket.
pub struct TcpListener(async_std::net::TcpListener);

impl From<std::net::TcpListener> for TcpListener {
    fn from(listener: std::net::TcpListener) -> Self {
        Self(listener.into())
    }
}

impl TcpListener {
    /// Takes the next connection. Dropping the future loses none.
    pub async fn accept(&self) -> io::Result<TcpStream> {
        Ok(TcpStream(self.0.accept().await?.0))
    }

    /// The bound address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }
}

/// A connected socket. Closing it as an [`AsyncWrite`] ends the writing direction.
pub struct TcpStream(async_std::net::TcpStream);

impl TcpStream {
    /// Connects once. Dropping the future abandons the attempt.
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        Ok(Self(async_std::net::TcpStream::connect(address).await?))
    }

    /// This end's address, and the other's.
    pub fn ends(&self) -> io::Result<(SocketAddr, SocketAddr)> {
        Ok((self.0.local_addr()?, self.0.peer_addr()?))
    }
}

impl AsFd for TcpStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

type Polled<T> = Poll<io::Result<T>>;

impl AsyncRead for TcpStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut [u8]) -> Polled<usize> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for TcpStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Polled<usize> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Polled<usize> {
        Pin::new(&mut self.0).poll_write_vectored(cx, bufs)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Polled<()> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Polled<()> {
        Poll::Ready(self.0.shutdown(Shutdown::Write))
    }
}

/// Watches a descriptor that a C library signals.
pub struct Readiness(async_io::Async<OwnedFd>);

impl Readiness {
    /// Watches a duplicate of `fd`, so the library may close its own at any time.
    pub fn new(fd: BorrowedFd<'_>) -> io::Result<Self> {
        Ok(Self(async_io::Async::new_nonblocking(fd.try_clone_to_owned()?)?))
    }

    /// Ready if the descriptor has become readable since this last returned `Pending`.
    pub fn poll_readable(&self, cx: &mut Context<'_>) -> Polled<()> {
        self.0.poll_readable(cx)
    }
}

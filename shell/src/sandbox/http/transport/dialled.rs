//! HTTP over a connection that another process opens.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use ureq::Error;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

pub type Dial = Arc<dyn Fn() -> io::Result<TcpStream> + Send + Sync>;

pub struct Dialler(pub Dial);

impl fmt::Debug for Dialler {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Dialler")
    }
}

impl Connector for Dialler {
    type Out = Dialled;

    fn connect(&self, asked: &ConnectionDetails, _: Option<()>) -> Result<Option<Dialled>, Error> {
        let buffers = LazyBuffers::new(
            asked.config.input_buffer_size(),
            asked.config.output_buffer_size(),
        );
        Ok(Some(Dialled {
            stream: (self.0)()?,
            buffers,
        }))
    }
}

/// It has no timeouts: whoever waits for it gives up, and it ends with the server's environment.
#[derive(Debug)]
pub struct Dialled {
    stream: TcpStream,
    buffers: LazyBuffers,
}

impl Transport for Dialled {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        Ok(self.stream.write_all(&self.buffers.output()[..amount])?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, Error> {
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        false
    }
}
